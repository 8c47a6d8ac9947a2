"""A run's attempts as child sessions: starting them, carrying them on, and reading how they end."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from treadle.attempts import (
    ATTEMPT_MODELS,
    ATTEMPT_RESULTS,
    ATTEMPTS,
    Attempt,
    Attempts,
    branches,
    conversation,
)
from treadle.attempts.conversation import Moves
from treadle.attempts.placement import InWorktrees, Placement, parent_worktree
from treadle.core import events as ev
from treadle.core.grant import Ceiling, RunSettings
from treadle.core.history import shortened
from treadle.core.keys import Survives, surviving
from treadle.core.state import State
from treadle.core.text import one_line
from treadle.goals import protection
from treadle.goals.feature import PROGRESS
from treadle.goals.preflight import PREFLIGHT_REPORT, tells_of_preflight
from treadle.goals.terms import PASSED, but_altered
from treadle.runtime.session import Session
from treadle.sessions import children, lease
from treadle.settings.options import with_model
from treadle.store import log, sessions
from treadle.store.database import Tx
from treadle.store.sessions import ATTEMPT, CHILD_MARK, WORKSPACE_OPTION

MAX_REASON_CHARS = 1500


def job_of(attempt: Attempt) -> str:
    return attempt.session.rpartition(CHILD_MARK)[2]


def placement_of(session: Session, results: Attempts) -> Placement:
    if not results.across_fleet:
        return InWorktrees(session)
    from treadle.attempts.across_fleet import AcrossFleet

    return AcrossFleet(session)


async def start_all(session: Session, base: str) -> None:
    """Places the attempts, and then starts every one in the commit that first records them."""
    state, count = session.state, ATTEMPTS.get(session.state.settings) or 0
    models = ATTEMPT_MODELS.get(state.settings) or [state.settings.model]
    # The model cannot give a child of its own a name with a dot.
    later = f".run{state.run.number}" if state.run.number > 1 else ""
    attempts = tuple(
        Attempt(n + 1, f"{session.id}{CHILD_MARK}{ATTEMPT}.{n + 1}{later}", models[n % len(models)])
        for n in range(count)
    )
    # A sealed run's repository is one of its own, which no other clone may stand in for.
    spread = WORKSPACE_OPTION in state.settings.options and not state.settings.grant.seal
    results = Attempts(base, attempts, run=state.settings.budget, across_fleet=spread)
    placement = placement_of(session, results)
    wanted = {each.session: _settings(state.settings, each.model) for each in attempts}
    placed = await placement.place(wanted, base)
    openings = {
        each.session: _opening(session, placement.moves_to(each), settings.cwd)
        for each, settings in zip(attempts, placed, strict=True)
    }

    def open_runs(tx: Tx) -> None:
        for each, settings in zip(attempts, placed, strict=True):
            sessions.create(tx, each.session, ATTEMPT, _title(session, each))
            started = ev.RunStarted(settings.narrow(_ceiling(tx, session)))
            lease.append(tx, each.session, started, *openings[each.session])

    said = f"{count} attempts have begun, on {', '.join(dict.fromkeys(models))}"
    jobs = [_job(session, each, 1) for each in attempts]
    kept = await placement.checkpoint()
    await session.commit(*kept, *jobs, ATTEMPT_RESULTS.event(results, said), also=open_runs)


def _settings(parent: RunSettings, model: str) -> RunSettings:
    settings = children.inherited(parent)
    options = settings.options | surviving(parent.options, Survives.ATTEMPT)
    return with_model(replace(settings, options=options), model)


def _opening(session: Session, moves: Moves, cwd: str) -> list[ev.Event]:
    state = session.state
    events: list[ev.Event] = []
    for event in conversation.opening(state, session.id, moves, cwd):
        # Front ends leave out a message that follows this note, and the user has seen it once.
        if tells_of_preflight(event):
            events.append(PREFLIGHT_REPORT.event(PREFLIGHT_REPORT.get(state)))
        events.append(event)
    # The parent's is of the files as the user left them, and knows what the checks write.
    if (baseline := protection.BASELINE.get(state)) and baseline.run == state.settings.budget:
        events.append(protection.BASELINE.event(protection.for_another_worktree(baseline)))
    return events


def _ceiling(tx: Tx, session: Session) -> Ceiling:
    """Returns the parent's present mode, which may be tighter than when the attempt began."""
    return Ceiling(sessions.find(tx, session.id).settings.grant.widest)


def _title(session: Session, attempt: Attempt) -> str:
    return f"attempt {attempt.number}: {session.row.title}"


def _job(session: Session, attempt: Attempt, run: int) -> ev.JobStarted:
    id, key = job_of(attempt), f"{attempt.session}#{run}"
    # As a service, it is stopped however its parent's run ends, and its ending wakes no model.
    return ev.JobStarted(id, "agent", _title(session, attempt), key, id, service=True)


async def resume_cut_off(session: Session, results: Attempts, numbers: Sequence[int]) -> None:
    """Resumes attempts that were cut off, each from where it stood."""
    attempts = [results.numbered(number) for number in numbers]
    rows = [await session.runtime.db.read(sessions.find, each.session) for each in attempts]

    def reopen(tx: Tx) -> None:
        for row in rows:
            started = ev.RunStarted(row.settings.narrow(_ceiling(tx, session)), continues=True)
            log.open_run(tx, lease.for_one_commit(tx, row.id), started)

    jobs = [_job(session, each, row.run + 1) for each, row in zip(attempts, rows, strict=True)]
    going = (Attempt(each.number, each.session, each.model) for each in attempts)
    said = f"going on with attempt {', '.join(map(str, numbers))}"
    await session.commit(*jobs, ATTEMPT_RESULTS.event(results.updated(*going), said), also=reopen)


async def outcome(session: Session, results: Attempts, attempt: Attempt) -> Attempt:
    """Returns an attempt whose run has ended, with how that went."""
    child = await session.runtime.db.read(log.load, attempt.session)
    ending, proof = child.run.ended, PASSED.get(child)
    assert ending
    placement = placement_of(session, results)
    ended = await placement.with_work(attempt, child, results.base)
    ended = replace(ended, model=child.settings.model, ended=child.at)
    if ending.status == "stopped":
        return replace(ended, state="stopped", reason=attempt.reason or "it was stopped")
    if ending.status == "failed" or not proof:
        cut_off_in = session.state.run.number if ending.resumable else 0
        return replace(ended, state="failed", reason=_reason(child), cut_off_in=cut_off_in)
    if not await placement.is_committed(attempt):
        return replace(ended, state="failed", reason="what passed is not on its branch")
    where = parent_worktree(session), results.base, ended.commit
    cuts = await asyncio.to_thread(branches.cuts_tests, *where)
    ended = replace(ended, altered=proof.altered, cuts_tests=cuts)
    return replace(ended, state="passed", reason="", tree=proof.tree or "")


def _reason(child: State) -> str:
    assert child.run.ended
    text, progress = child.run.ended.text.strip(), PROGRESS.get(child)
    first, _, rest = text.partition("\n")
    if progress and progress.headline:
        first = f"{first} Its last round: {progress.headline}"
    return shortened(f"{first}\n{rest}".strip(), MAX_REASON_CHARS)


def described(attempt: Attempt) -> str:
    """Says in one line how an attempt has ended."""
    who = f"attempt {attempt.number} ({attempt.model})"
    why = one_line(attempt.reason.partition("\n")[0], 400)
    how = {"passed": "passed", "failed": "failed", "stopped": "did not finish"}[attempt.state]
    return f"{who} {how}: {why}" if why else f"{who} {how}{but_altered(attempt.altered)}"
