"""Takes a session's lease, which gives one writer at a time the right to add to its log.

Nothing else takes one: the runtime is given `take`, for the runs that it drives.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from treadle.core.errors import SessionBusy, UsageError
from treadle.core.events import Event, Message, Noted, RunStarted
from treadle.runtime import repair
from treadle.runtime.runtime import Runtime
from treadle.store import log, sessions
from treadle.store.database import Tx
from treadle.store.events import select_events
from treadle.store.sessions import Lease, SessionRow

# The topic of the note that an undo sets before it touches a file, and forgets in its last commit.
UNDOING = "undoing"


def take(tx: Tx, id: str, holder: str) -> Lease:
    """Takes the lease in order to ask a model. Raises `SessionBusy` if a living runner has it."""
    lease = sessions.acquire(tx, id, holder)
    # The model would be told of changes that are half gone.
    refuse_in_mid_undo(tx, id)
    return lease


def refuse_in_mid_undo(tx: Tx, id: str) -> None:
    if is_in_mid_undo(tx, id):
        hint = f"`treadle undo {id}` finishes it."
        raise UsageError(f"an undo of session {id} was cut off", hint)


def is_in_mid_undo(tx: Tx, id: str) -> bool:
    row = sessions.find(tx, id)
    notes = select_events(tx, id, (), [UNDOING], after=row.run_seq) if row.finished else []
    return any(isinstance(last.event, Noted) and last.event.value for last in notes[-1:])


def refuse_unless_idle(row: SessionRow) -> None:
    if row.held or not row.finished:
        raise SessionBusy(
            f"session {row.id} has an unfinished run ({row.status})",
            f"Let it finish, or end it with `treadle stop {row.id}`.",
        )


@asynccontextmanager
async def held(runtime: Runtime, id: str, check: Callable[[Tx], object]) -> AsyncIterator[Lease]:
    """Holds the lease for work that is no run. `check` joins the commit, and may refuse it."""

    def acquire(tx: Tx) -> Lease:
        check(tx)
        return sessions.acquire(tx, id, runtime.db.holder)

    lease = await runtime.db.write(acquire)
    try:
        yield lease
    finally:
        await runtime.db.write(lambda tx: sessions.release(tx, lease))
        # No driver is there to tell those who follow the session.
        runtime.nudge(id)


def append(tx: Tx, id: str, *events: Event) -> None:
    """Adds to the log of a session that no runner holds."""
    log.append_after_gap(tx, for_one_commit(tx, id), events)


def for_one_commit(tx: Tx, id: str) -> Lease:
    """Takes a lease that no runner holds, and that is good for this transaction."""
    return sessions.acquire(tx, id, None)


def open_run(tx: Tx, id: str, started: RunStarted, message: Message) -> None:
    """Starts a run that no runner holds yet."""
    log.open_run(tx, for_one_commit(tx, id), started, message)


def repair_tree(tx: Tx, top: str) -> dict[str, list[str]]:
    """Repairs a session and its descendants. Returns the faults of those that had any."""
    damaged = [row.id for row in sessions.tree(tx, top) if repair.faults_of(tx, row.id)]
    return {id: repair.repair(tx, for_one_commit(tx, id)) for id in damaged}
