"""A session's log, and the tables that follow from it."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

import msgspec

from treadle.core import events as ev
from treadle.core.errors import SessionBusy, SessionDamaged
from treadle.core.grant import RunSettings
from treadle.core.mail import Say
from treadle.core.state import State, apply
from treadle.store import alerts, contents, jobs, mailbox, questions, search, sessions, spend
from treadle.store import events as rows
from treadle.store.database import GARBLED, Tx, is_intact, row_checksum, session_checksum
from treadle.store.sessions import Lease

_OWN_TABLES = (
    *("events", "damaged_events", "checkpoints", "said", "mailbox", "questions", "jobs"),
    *("managed", "chat_peers"),
)
# About how many events a reader who scrolls back is given at once.
SHOWN_PAGE = 80
# What the fold raises for an event that refers to nothing before it.
MISFITS = (LookupError, ValueError, AssertionError)
# Raise it when the fold changes its meaning but not its shape: older checkpoints then lapse.
FOLD_VERSION = 2


def append(tx: Tx, lease: Lease, events: Sequence[ev.Event]) -> list[ev.Record]:
    session = lease.session
    row = tx.one("SELECT seq FROM sessions WHERE id = ? AND epoch = ?", *lease)
    if row is None:
        raise SessionBusy(f"another runner has taken over session {session}")
    at = time.time()
    records = [ev.Record(session, seq, at, event) for seq, event in enumerate(events, row[0] + 1)]
    for record in records:
        _insert(tx, record)
        _project(tx, record)
    last = row[0] + len(records)
    tx.run("UPDATE sessions SET seq = ?, updated = ? WHERE id = ?", last, at, session)
    return records


def append_after_gap(tx: Tx, lease: Lease, events: Sequence[ev.Event]) -> None:
    """Appends to a run that no runner has been driving, so that the idle time does not count."""
    (status,) = tx.one("SELECT status FROM sessions WHERE id = ?", lease.session)
    append(tx, lease, [ev.Resumed(), *events] if status == "running" else events)


def open_run(
    tx: Tx, lease: Lease, started: ev.RunStarted, message: ev.Message | None = None
) -> None:
    """Starts a run with the texts that have been waiting for it, and then `message`."""
    events: list[ev.Event] = [started]
    for item in mailbox.pending(tx, lease.session):
        if isinstance(item.body, Say) and not (item.body.after and started.continues):
            mailbox.take(tx, [item])
            events.extend(item.body.events())
    append(tx, lease, [*events, message] if message else events)


def read(tx: Tx, session: str, after: int = 0, limit: int | None = None) -> list[ev.Record]:
    """Reads the events after a number, and raises `SessionDamaged` at a gap.

    With no limit it gives one page: read on until that is empty.
    """
    found = rows.page(tx, session, after, limit)
    if lost := next((each for each in found if each.lost), None):
        raise SessionDamaged(session, lost.fault)
    return [each.record for each in found]


def read_to_show(tx: Tx, session: str, after: int = 0, limit: int | None = None) -> list[ev.Record]:
    """Reads as `read` does, with a note for each damaged event. It is not fit to be folded."""
    return [each.record for each in rows.page(tx, session, after, limit)]


def page_ending_at(tx: Tx, session: str, last: int) -> list[ev.Record]:
    """Reads a page to show. It begins with a message or a reply, so no result lacks its call."""
    page: list[ev.Record] = []
    while last > 0:
        after = max(0, last - SHOWN_PAGE)
        page, last = read_to_show(tx, session, after, last - after) + page, after
        for index, record in enumerate(page if after else ()):
            if isinstance(record.event, ev.Message | ev.Reply):
                return page[index:]
    return page


def time_of(tx: Tx, session: str, seq: int) -> float:
    row = tx.one("SELECT at FROM events WHERE session = ? AND seq = ?", session, seq)
    return float(row[0]) if row else 0.0


def last_before(tx: Tx, session: str, at: float) -> int:
    """The number of the last event from before this time, or 0."""
    row = tx.one(
        "SELECT seq FROM events WHERE session = ? AND at < ? ORDER BY seq DESC LIMIT 1", session, at
    )
    return int(row[0]) if row else 0


def load(tx: Tx, session: str, until: int | None = None) -> State:
    """Folds the log, or its events up to `until`. Raises `SessionDamaged` if one is not intact."""
    state = _fold_from_checkpoint(tx, session, until)
    # Without its last events a log could hide an intent, and an effect would be repeated.
    (last,) = tx.one("SELECT seq FROM sessions WHERE id = ?", session)
    if state.seq != (until or last):
        raise SessionDamaged(session, f"the log ends at event {state.seq}, not {last}")
    return state


def _fold_from_checkpoint(tx: Tx, session: str, until: int | None = None) -> State:
    saved = _checkpoint(tx, session)
    state = saved if saved and saved.seq <= (until or saved.seq) else State()
    while page := read(tx, session, state.seq, until - state.seq if until else None):
        for record in page:
            try:
                apply(state, record)
            except MISFITS:
                fault = f"event {record.seq} refers to nothing before it"
                raise SessionDamaged(session, fault) from None
    return state


def _checkpoint(tx: Tx, session: str) -> State | None:
    row = tx.one("SELECT checksum, body FROM checkpoints WHERE session = ?", session)
    if row is None or not isinstance(row[1], bytes):
        return None
    try:
        state = msgspec.json.decode(contents.expanded(tx, row[1])[0], type=State)
    except GARBLED:
        return None
    # A state that has gained or lost a field, at any depth, encodes to other bytes.
    intact = is_intact(row[0], session, FOLD_VERSION, msgspec.json.encode(state))
    return state if intact else None


def save_checkpoint(tx: Tx, session: str) -> None:
    state = _fold_from_checkpoint(tx, session)
    body = msgspec.json.encode(state)
    checksum = row_checksum(session, FOLD_VERSION, body)
    body = contents.put(tx, session, state.seq, body)
    tx.run("DELETE FROM checkpoints WHERE session = ?", session)
    tx.run("INSERT INTO checkpoints VALUES (?, ?, ?, ?)", session, state.seq, checksum, body)


def copy(tx: Tx, origin: sessions.SessionRow, id: str, kind: str, last: int) -> None:
    """Makes a session of another's events up to `last`. The same transaction appends `Forked`."""
    sessions.create(tx, id, kind, origin.title, origin.id)
    moved = session_checksum(id) - session_checksum(origin.id)
    for table, columns in (("events", "seq, at, body"), ("checkpoints", "seq, body")):
        tx.run(
            f"INSERT INTO {table} (session, checksum, {columns}) "
            f"SELECT ?, checksum + ?, {columns} FROM {table} WHERE session = ? AND seq <= ?",
            *(id, moved, origin.id, last),
        )
    contents.share(tx, origin.id, id, last)
    if kind != sessions.CONSULT:
        search.copy(tx, origin.id, id, last)
    _update(tx, id, seq=last, run=origin.run, run_seq=origin.run_seq)
    _record_settings(tx, id, origin.settings)


def restore(tx: Tx, records: Iterable[ev.Record]) -> None:
    """Fills new sessions with events from elsewhere. The same transaction appends `Forked`.

    Their questions and jobs are not projected, so nobody can answer or collect them.
    """
    last, compacted = {}, set()
    for record in records:
        _insert(tx, record)
        last[record.session] = record.seq
        if isinstance(record.event, ev.Compacted):
            compacted.add(record.session)
    for id, seq in last.items():
        _update(tx, id, seq=seq)
    for id in compacted:
        save_checkpoint(tx, id)


def describe_copy(tx: Tx, id: str, state: State) -> None:
    """Sets the status of a copied session's row from its last run."""
    ended = state.run.ended or ev.RunEnded("stopped")
    _update(tx, id, run=state.run.number, run_seq=state.seq, status=ended.status, text=ended.text)


def delete(tx: Tx, id: str) -> None:
    """Removes one session, without its children. What it spent still counts, under no name.

    The files hold the deleted rows until `Database.wipe`.
    """
    tx.run("DELETE FROM sessions WHERE id = ?", id)
    tx.run("UPDATE sessions SET origin = NULL WHERE origin = ?", id)
    contents.release(tx, id)
    tx.run(
        "DELETE FROM announcements WHERE item IN (SELECT id FROM questions WHERE session = ? "
        "UNION SELECT id FROM findings WHERE loop = '' AND session = ?)",
        *(id, id),
    )
    tx.run(
        "DELETE FROM chat_outbox WHERE (service, peer) IN "
        "(SELECT service, peer FROM chat_peers WHERE session = ?)",
        id,
    )
    for table in _OWN_TABLES:
        tx.run(f"DELETE FROM {table} WHERE session = ?", id)
    tx.run("DELETE FROM posts WHERE task = ?", id)
    spend.forget(tx, id)
    # A firing stays, since its key keeps it from firing again.
    tx.run("UPDATE firings SET session = NULL, text = '', data = '' WHERE session = ?", id)
    # A loop's findings outlast their session, and a run's alerts do not.
    tx.run("DELETE FROM findings WHERE loop = '' AND session = ?", id)
    tx.run("UPDATE findings SET session = NULL WHERE session = ?", id)


def _insert(tx: Tx, record: ev.Record) -> None:
    assert record.seq is not None
    rows.insert(tx, record.session, record)
    search.add(tx, record.session, record.seq, search.text_of(record.event))


def _project(tx: Tx, record: ev.Record) -> None:
    session, event = record.session, record.event
    match event:
        case ev.Reply() | ev.ToolResult() | ev.SubAnswer():
            # Most events are these, which only the log holds.
            pass
        case ev.RunStarted():
            # Each run of a child says anew whether it is scheduled on its own.
            tx.run(
                "UPDATE sessions SET run = run + 1, "
                "detached = CASE WHEN parent IS NULL THEN detached ELSE 0 END WHERE id = ?",
                session,
            )
            _update(tx, session, status="running", text="", resumable=0, run_seq=record.seq)
            _record_settings(tx, session, event.settings)
            alerts.run_started(tx, session, event)
            if (
                sessions.CHILD_MARK in session
                and sessions.WORKSPACE_OPTION in event.settings.options
            ):
                sessions.set_fleet(tx, session)
        case ev.SettingsChanged():
            _record_settings(tx, session, event.settings)
        case ev.Parked():
            _update(tx, session, status=event.status)
        case ev.Resumed():
            _update(tx, session, status="running")
        case ev.Closing():
            tx.run("DELETE FROM questions WHERE session = ?", session)
        case ev.RunEnded():
            resumable = int(event.resumable)
            _update(tx, session, status=event.status, text=event.text, resumable=resumable)
            alerts.run_ended(tx, session, event)
        case ev.Question():
            questions.add(tx, session, record.at, event)
        case ev.JobStarted():
            jobs.add(tx, session, record.at, event)
        case ev.JobEnded():
            jobs.end(tx, session, event)
        case ev.Rewound():
            _update(tx, session, resumable=0)
        case ev.Compacted():
            # Damage behind a runner's back is for the next load to find.
            with suppress(SessionDamaged):
                save_checkpoint(tx, session)


def _record_settings(tx: Tx, session: str, settings: RunSettings) -> None:
    _update(tx, session, cwd=settings.project, settings=msgspec.json.encode(settings))


def _update(tx: Tx, session: str, **columns: object) -> None:
    assignments = ", ".join(f"{name} = ?" for name in columns)
    tx.run(f"UPDATE sessions SET {assignments} WHERE id = ?", *columns.values(), session)
