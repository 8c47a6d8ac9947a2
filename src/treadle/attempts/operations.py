"""Chooses another attempt in a session whose run has ended.

The choice is a short run of its own, in which no model is asked. So it resumes after a crash, and
`treadle undo` takes it back.
"""

from pathlib import Path

from msgspec.structs import replace

from treadle.attempts import ATTEMPT_RESULTS, ATTEMPTS, Attempts
from treadle.core import events as ev
from treadle.core.errors import Settled, UsageError
from treadle.core.grant import RunSettings
from treadle.core.keys import Survives, surviving
from treadle.core.state import State
from treadle.goals.protection import BASELINE
from treadle.runtime.result import Result
from treadle.runtime.runtime import Runtime
from treadle.sessions.lease import refuse_unless_idle
from treadle.sessions.settings import new_budget
from treadle.sessions.steer import environment_of
from treadle.settings.options import PLAN
from treadle.store import log, sessions
from treadle.store.database import Tx
from treadle.store.events import in_effect, select_events
from treadle.store.sessions import Lease, SessionRow
from treadle.worktrees.feature import worktree_for


async def adopt_attempt(
    runtime: Runtime, session: str, number: int, *, seen: int | None = None
) -> Result:
    """Makes that attempt the session's branch and conversation. It need not have passed.

    Raises `Settled` if it is the work already, or if the session has gone on since its attempts.
    `seen` is the length of the log when the caller found nothing in the way.
    """
    row = await runtime.db.read(sessions.find, session)
    if row.parent or row.fleet:
        what = "a child session" if row.parent else "on the fleet"
        raise UsageError(f"{row.id} is {what}, so its choice of an attempt is final")

    def idle(tx: Tx) -> SessionRow:
        refuse_unless_idle(found := sessions.find(tx, row.id))
        if seen not in (None, found.seq):
            raise Settled(f"session {row.id} has changed meanwhile", "Nothing was done.")
        return found

    def begin(tx: Tx, lease: Lease, found: SessionRow) -> None:
        state = log.load(tx, found.id)
        results = _open_to_choice(tx, runtime.home, found, state, number)
        attempt = results.numbered(number)
        theirs = sessions.find(tx, attempt.session).settings
        settings = _settings(found.settings, theirs, results, passed=attempt.state == "passed")
        chosen = replace(results, winner=number, chosen_by="user", why="", displaced=results.winner)
        events: list[ev.Event] = [ev.RunStarted(settings)]
        if baseline := BASELINE.get(state):
            events.append(BASELINE.event(replace(baseline, run=settings.budget)))
        note = ATTEMPT_RESULTS.event(replace(chosen, run=settings.budget))
        log.append(tx, lease, [*events, note, ev.Message(f"Use attempt {number} instead.")])

    driver = await runtime.drive(environment_of(runtime, row), idle, begin)
    assert driver
    await driver.left()
    if driver.error:
        raise driver.error
    return driver.result()


def _open_to_choice(tx: Tx, home: Path, row: SessionRow, state: State, number: int) -> Attempts:
    if not (results := ATTEMPT_RESULTS.get(state)):
        raise UsageError(f"session {row.id} has no attempts", "Run it with --attempts N.")
    if not 1 <= number <= len(results.attempts):
        count = len(results.attempts)
        raise UsageError(f"session {row.id} has no attempt {number}: they run from 1 to {count}")
    if results.winner == number:
        raise Settled(f"attempt {number} is the work of session {row.id} already")
    if standing_run(tx, row.id) != results.run:
        raise Settled(
            f"session {row.id} has gone on since its attempts",
            f"`treadle undo {row.id}` takes back a later run.",
        )
    attempt = results.numbered(number)
    if not (attempt.commit and worktree_for(home, attempt.session).ready):
        raise Settled(f"the work of attempt {number} is gone", "`treadle gc` has removed it.")
    return results


def standing_run(tx: Tx, session: str) -> str:
    """Returns the budget of the latest run that no undo has taken back."""
    records = in_effect(select_events(tx, session, ("run_started", "rewound"), ()))
    starts = [each.event for each in records if isinstance(each.event, ev.RunStarted)]
    return starts[-1].settings.budget if starts else ""


def _settings(
    last: RunSettings, theirs: RunSettings, results: Attempts, *, passed: bool
) -> RunSettings:
    """Returns the settings of the run that adopts an attempt.

    Only an attempt that has passed brings the terms along, since no model is to mend it.
    """
    options = surviving(last.options, Survives.NEXT_RUN)
    options |= surviving(theirs.options, Survives.ATTEMPT) if passed else {}
    settings = replace(last, options=options, budget=new_budget(), extra_tools=())
    return ATTEMPTS.set(PLAN.set(settings, None), len(results.attempts))
