"""Finding a session's damage, and bringing it to where it can go on.

A repair runs nothing. Whatever the lost records may have said, a run that is not over then waits
for a person.
"""

from functools import partial

import msgspec

from treadle.core import events as ev
from treadle.core.errors import SessionDamaged
from treadle.core.grant import Action, RunSettings
from treadle.core.mail import Answer, Say
from treadle.core.next_action import open_limit
from treadle.core.state import OpenCall, State
from treadle.runtime.questions import about_limit, new_id, unknown_outcome
from treadle.store import events, log, mailbox, questions, sessions
from treadle.store.database import Database, Tx
from treadle.store.sessions import Lease

# The name of the limit that a run parks on, when no one call is in doubt.
DAMAGE = "damage"
MAX_SHOWN_CHARS = 2000
NOTICE = (
    "Part of this session's record was lost, so steps may be missing from the conversation. "
    "They may have taken effect. Look at how things stand before you do anything again."
)


async def load(db: Database, lease: Lease) -> State:
    """Loads the state that the lease's holder can act on, after any repair that it needs."""
    try:
        if state := await db.read(_load_if_sound, lease.session):
            return state
    except SessionDamaged:
        await db.write(repair, lease)
    await db.write(_ask_if_restored, lease)
    return await db.read(log.load, lease.session)


def _load_if_sound(tx: Tx, session: str) -> State | None:
    """Loads the state, or raises `SessionDamaged`. None means that it comes from a backup."""
    state = log.load(tx, session)
    if faults := _faults_beside_log(tx, session, state):
        raise SessionDamaged(session, faults[0])
    return None if tx.one("SELECT backed_up FROM sessions WHERE id = ?", session)[0] else state


def _ask_if_restored(tx: Tx, lease: Lease) -> None:
    session = lease.session
    if not tx.run("UPDATE sessions SET backed_up = 0 WHERE id = ? AND backed_up != 0", session):
        return
    state = log.load(tx, session)
    mailbox.post(tx, session, Say(NOTICE, source="runtime", needs_reply=False))
    if state.unfinished and not state.run.closing:
        reason = "it comes from a backup that was made while it was at work"
        log.append_after_gap(tx, lease, _whether_to_go_on(state, reason))


async def damaged_sessions(db: Database) -> dict[str, str]:
    """Reads every log. Returns the first fault of each session that has one."""
    ids = await db.read(lambda tx: tx.all("SELECT id FROM sessions ORDER BY id"))
    found = {id: await db.read(faults_of, id) for (id,) in ids}
    return {id: faults[0] for id, faults in found.items() if faults}


def faults_of(tx: Tx, session: str) -> list[str]:
    from treadle.store import salvage

    if (row := sessions.get(tx, session)) is None:
        return []
    state, last = State(), salvage.length(tx, row)
    found = salvage.salvaged(row, last, partial(events.page, tx, session), state)
    faults = [each.fault for each in found if each.fault]
    if last != row.seq:
        faults.append(f"the log ends at event {last}, not {row.seq}")
    return faults or _faults_beside_log(tx, session, state)


def _faults_beside_log(tx: Tx, session: str, state: State) -> list[str]:
    faults = [f"its message {item.key!r} is damaged" for item in mailbox.damaged(tx, session)]
    faults += [f"its question {each.id} is lost" for each in _unlisted(tx, session, state)]
    if _row_differs(tx, session, state.settings):
        faults.append("its row has other settings than its log")
    return faults


def _row_differs(tx: Tx, session: str, settings: RunSettings) -> bool:
    (body,) = tx.one("SELECT settings FROM sessions WHERE id = ?", session)
    as_stored = msgspec.json.decode(msgspec.json.encode(settings), type=RunSettings)
    return sessions.settings_in(body) != as_stored


def _unlisted(tx: Tx, session: str, state: State) -> list[ev.Question]:
    """The open questions that nobody could answer, and that have no answer on its way."""
    if not state.questions:
        return []
    mail = [item.body for item in mailbox.pending(tx, session)]
    known = questions.intact_ids(tx, session)
    known |= {body.question for body in mail if isinstance(body, Answer)}
    return [question for id, question in state.questions.items() if id not in known]


def repair(tx: Tx, lease: Lease) -> list[str]:
    """Mends a session's log, row, questions and mail. Returns what was wrong."""
    from treadle.store import salvage

    session, state = lease.session, State()
    row = sessions.find(tx, session)
    last = salvage.length(tx, row)
    faults = [] if last == row.seq else [f"the log ends at event {last}, not {row.seq}"]
    # The first event from which on the log is intact, and where each open thing came from.
    intact_from, replied, asked_at = 1, 0, {}
    for found in salvage.salvaged(row, last, partial(events.page, tx, session), state):
        record, seq = found.record, found.record.seq or 0
        if found.fault:
            faults.append(found.fault)
            intact_from = seq + 1
            _set_aside(tx, session, "seq = ?", seq)
            events.insert(tx, session, record)
        if isinstance(record.event, ev.Reply):
            replied = seq
        elif isinstance(record.event, ev.Question):
            asked_at[record.event.id] = seq
    _set_aside(tx, session, "(seq < 1 OR seq > ?)", last)
    tx.run("UPDATE sessions SET seq = ? WHERE id = ?", last, session)
    tx.run("DELETE FROM checkpoints WHERE session = ?", session)

    log_damaged, lost_mail = bool(faults), mailbox.damaged(tx, session)
    faults += _faults_beside_log(tx, session, state)
    if _row_differs(tx, session, state.settings):
        # The row is mended from the log, unless it is the log that is damaged.
        settings = row.settings if log_damaged else state.settings
        log.append_after_gap(tx, lease, [ev.SettingsChanged(settings)])
    _mend_questions(tx, session, state)
    for item in lost_mail:
        mailbox.rewrite(tx, session, item)
    if log_damaged:
        # Signed reasoning is bound to the history as it was. A new context goes without it.
        log.append_after_gap(tx, lease, [ev.ContextStarted(model="", sections=state.sections)])
        mailbox.post(tx, session, Say(NOTICE, source="runtime", needs_reply=False))
    # A lost message may have been a stop, or a change of mode.
    if state.unfinished and (log_damaged or lost_mail):
        waiting = {id for id in state.questions if asked_at.get(id, 0) >= intact_from}
        calls = state.calls.values() if replied < intact_from else ()
        doubted = [call for call in calls if _is_in_doubt(call, waiting)]
        log.append_after_gap(tx, lease, _questions(tx, state, doubted, faults[0]))
    return faults


def _set_aside(tx: Tx, session: str, condition: str, seq: int) -> None:
    rows = f"FROM events WHERE session = ? AND {condition}"
    tx.run(f"INSERT INTO damaged_events SELECT session, seq, body {rows}", session, seq)
    tx.run(f"DELETE {rows}", session, seq)


def _mend_questions(tx: Tx, session: str, state: State) -> None:
    unlisted, intact = _unlisted(tx, session, state), questions.intact_ids(tx, session)
    for (id,) in tx.all("SELECT id FROM questions WHERE session = ?", session):
        if id not in intact or id not in state.questions:
            questions.remove(tx, id)
    for question in unlisted:
        questions.remove(tx, question.id)
        questions.add(tx, session, state.at, question)


def _is_in_doubt(call: OpenCall, waiting: set[str]) -> bool:
    """Whether a call may have run. Only an open question from after the damage says it has not."""
    return call.result is None and not (call.question and call.question.id in waiting)


def _questions(tx: Tx, state: State, doubted: list[OpenCall], fault: str) -> list[ev.Event]:
    from treadle.store import salvage

    if state.run.closing:
        # The run starts nothing more, and takes no question.
        return [ev.ToolResult(each.call.id, salvage.LOST_RESULT, is_error=True) for each in doubted]
    added: list[ev.Event] = []
    for each in doubted:
        if each.question and each.answer is None:
            questions.remove(tx, each.question.id)
            added.append(ev.Answered(each.question.id, "withdrawn"))
        as_written = Action(each.call.name, each.call.arguments[:MAX_SHOWN_CHARS])
        action = each.intent.action if each.intent else as_written
        reason = f"the session's record is damaged: {fault}"
        added.append(unknown_outcome(ev.Intent(each.call.id, action, "", ""), reason))
    return added or _whether_to_go_on(state, fault)


def _whether_to_go_on(state: State, reason: str) -> list[ev.Event]:
    text = (
        f"Part of this session's record may be lost: {reason}. "
        "What is lost may have taken effect, and the model will be told so. Go on?"
    )
    if state.settings.delegated:
        # Only a root can park on a limit.
        return [ev.Question(new_id(), "ask", text, ("go on",))]
    return [] if open_limit(state) == DAMAGE else [about_limit(DAMAGE, text)]
