"""What features do for a session at the points where none of its `Feature`s is open.

`sessions` and `undo` call these, and so name no feature. `app/lifecycle.py` implements them.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from treadle.core import events as ev
from treadle.core.grant import RunSettings
from treadle.core.mail import Say
from treadle.core.state import State
from treadle.runtime.environment import RunEnvironment
from treadle.settings.options import Options
from treadle.store.database import Tx
from treadle.store.sessions import SessionRow


class Draft(NamedTuple):
    """A run that has been worked out, and of which nothing is stored yet."""

    id: str
    # The session as its last run left it, unless it is new.
    before: SessionRow | None
    given: Options
    settings: RunSettings
    message: ev.Message
    environment: RunEnvironment
    detached: bool
    on_fleet: bool
    # These three describe a new session. `base` is the commit that its worktree starts from.
    title: str
    kind: str = "chat"
    base: str = "HEAD"
    # What the model is to read besides the prompt.
    mail: Sequence[Say] = ()


class Lifecycle(Protocol):
    def check_options(
        self, settings: RunSettings, tools: Sequence[str], environment: RunEnvironment
    ) -> None:
        """Raises `UsageError` if no run could use these settings, or the tools that were named."""

    async def prepare_run(self, run: Draft) -> RunSettings:
        """Makes what a run needs before it is stored, such as a worktree. Returns its settings."""

    async def prepare_fork(
        self, origin: SessionRow, id: str, at: int | None, settings: RunSettings
    ) -> RunSettings:
        """As `prepare_run`, for a fork from event `at` or from the end."""

    async def on_move(self, row: SessionRow, old: Path, new: Path) -> Path:
        """Mends what names a workspace by its old path. Returns the session's new directory."""

    async def delete(self, id: str) -> None:
        """Stops a merge's trial, if it is there, and deletes it with all that it has made."""

    async def on_stop(self, id: str) -> None:
        """Called when the user has stopped the session, and its run has ended."""

    async def on_undo(
        self, row: SessionRow, then: State, calls: Sequence[tuple[str, str]], *, redo: bool
    ) -> Sequence[ev.Event]:
        """Takes back what these calls, each an id and a tool, left outside the workspace."""

    def requeue(self, tx: Tx, row: SessionRow) -> bool:
        """Puts a run that is being resumed back in its queue, if it left one. Nobody drives it."""

    def on_ending(self, tx: Tx, row: SessionRow) -> None:
        """Joins the commit of every ending, even that of a run whose features could not open."""
