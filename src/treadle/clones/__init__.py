"""Gives fleet sessions their files, which travel between machines as commits on a git remote.

A session with a `Workspace` of its own is scheduled on its own. Any other is driven with its
nearest ancestor that has one, in that one's clone.
"""

from pathlib import Path

from treadle.core.content import Value
from treadle.core.errors import StoreError
from treadle.core.grant import RunSettings
from treadle.core.keys import Note, Option
from treadle.core.state import State
from treadle.runtime.resources import SharedResources
from treadle.runtime.session import Session
from treadle.store.database import Tx
from treadle.store.events import select_events
from treadle.store.sessions import CHILD_MARK, WORKSPACE_OPTION, SessionRow


class Workspace(Value, frozen=True):
    """Where a fleet session's files come from, and which machine has them.

    It is recorded among the session's settings, and again each time that it moves.
    """

    remote: str
    start: str
    # The working directory, from the top of the checkout.
    folder: str
    queue: str
    # The home that has the files, and the top of its checkout. Empty until a worker has cloned.
    home: str = ""
    top: str = ""
    # The tops that it has left, which the model may still name.
    former: tuple[str, ...] = ()
    # How often a child's files have been replaced by a new `start`.
    restarts: int = 0

    @classmethod
    def of(cls, settings: RunSettings) -> "Workspace":
        workspace = WORKSPACE.get(settings)
        assert workspace
        return workspace

    def is_in(self, runtime: SharedResources) -> bool:
        return self.home == runtime.job_client.home and Path(self.top, ".git").exists()


class PushedSnapshot(Value, frozen=True):
    """The latest state of the workspace that the remote has."""

    ref: str
    commit: str
    # The workspace's own count, when this was taken.
    restarts: int = 0


WORKSPACE = Option[Workspace](WORKSPACE_OPTION)
SNAPSHOT = Note[PushedSnapshot]("fleet.snapshot")
# The commit that a run left in its clone, and that is then pushed to the session's branch.
COMMIT = Note[str]("work.commit")
# The branch on the remote to which a run has pushed that commit.
BRANCH = Note[str]("fleet.branch")
# Set if the latest run left work in its clone that the remote lacks.
ONLY_IN_CLONE = Note[bool]("fleet.only_in_clone")
# The commit from which a clone was made, when that is not what the session left.
OTHER_START = Note[str]("fleet.other_start")


def has_own_workspace(of: RunSettings | SessionRow) -> bool:
    return WORKSPACE.name in (of.settings if isinstance(of, SessionRow) else of).options


def owner_of(session: Session) -> Session:
    """Returns the session in whose clone this one works, which may be itself."""
    while not session.row.fleet:
        if not (driver := session.runtime.drivers.get(session.row.parent or "")):
            raise StoreError(f"this worker has let go of session {session.row.parent}")
        session = driver.session
    return session


def on_fleet(session: Session) -> bool:
    """Whether fleet workers drive the session's tree."""
    return session.runtime.is_worker


def last_snapshot(state: State) -> PushedSnapshot | None:
    """Returns the snapshot that has the session's files. With none, they are those of `start`."""
    last = SNAPSHOT.get(state)
    return last if last and last.restarts == Workspace.of(state.settings).restarts else None


def pushed_branch(tx: Tx, id: str) -> str | None:
    """Names the branch to which the session last pushed, which may be beside its own."""
    notes = select_events(tx, id, (), [BRANCH.name])
    return BRANCH.decode(getattr(notes[-1].event, "value", None)) if notes else None


def refs_of(id: str) -> str:
    """Returns how the names of a session's refs on the remote begin."""
    return f"refs/treadle/{id.replace(CHILD_MARK, '+')}/"


def snapshot_title(row: SessionRow) -> str:
    """Tells its snapshots from those of a session that has the same id in another store."""
    return f"Snapshot of {row.id}, created at {row.created:.3f}"
