"""Keeps a run from working while its workspace is gone, or another folder has its name."""

from functools import partial

from treadle.core import events as ev
from treadle.core.errors import UsageError
from treadle.core.keys import Note
from treadle.runtime.session import Session
from treadle.store import alerts, sessions
from treadle.store.database import Tx

POLL_SECONDS = 1.0
# Set while the run is parked for this reason.
GONE = Note[bool]("workspace.gone")


def fault_of(session: Session) -> str | None:
    """Why the run cannot work in its directory, if it cannot. A fleet worker makes its own."""
    if (kept := session.environment.variables) is None:
        return None
    if fault := kept.record.workspace_fault:
        return fault
    # Opening the features makes a worktree again from its branch.
    is_open = session.state.settings.checkout and session.feature_set.ready
    if is_open and not session.row.parent and not session.cwd.is_dir():
        return f"cannot work in {session.cwd}: it is gone"
    return None


def error_for(fault: str, session: str) -> UsageError:
    hint = f"Put it back, or say where it is now: `treadle resume {session} -C DIRECTORY`."
    return UsageError(fault, hint)


async def park(session: Session, fault: str, *, stays: bool) -> None:
    """Records that the run waits for its folder. Unless it `stays`, it then leaves the runner."""
    state, row, reason = session.state, session.row, str(error_for(fault, session.row.root))
    events: list[ev.Event] = []
    if state.run.parked != "waiting" or not GONE.get(state):
        events = [GONE.event(True, "" if row.parent else reason), ev.Parked("waiting")]
    if not stays:
        report = None if row.parent else partial(_report, id=session.id, reason=reason)
        await session.leave(*events, also=report)
    elif events:
        await session.commit(*events)
    else:
        await session.changed.wait(POLL_SECONDS)


def _report(tx: Tx, id: str, reason: str) -> None:
    sessions.set_obstacle(tx, id, reason)
    if sessions.find(tx, id).detached:
        alerts.file(tx, id, "obstacle", f"The run is parked, and goes on by itself: {reason}")


async def wait_for(session: Session) -> None:
    """Holds a call up while the workspace is gone. The driver has looked only before it began."""
    if not session.state.run.closing and fault_of(session):
        with session.idle(lambda: None):
            while fault_of(session):
                await session.changed.wait(POLL_SECONDS)
