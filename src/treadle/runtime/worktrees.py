"""A session that works in a worktree: making it, and committing what each run leaves there."""

import asyncio
from pathlib import Path

from msgspec.structs import replace

from treadle.core.events import Ending, Noted
from treadle.core.grant import RunSettings
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.store.sessions import CHILD_MARK, SessionRow
from treadle.workspace import worktrees
from treadle.workspace.git import GitError
from treadle.workspace.worktrees import Worktree

TOPIC = "worktree"


def worktree_for(home: Path, session: str) -> Worktree:
    # A branch's name cannot have the mark, and no name that a user gives has a plus.
    return Worktree.named(home, session.replace(CHILD_MARK, "+"))


def worktree_of(home: Path, row: SessionRow) -> Worktree | None:
    """The session's own. A child that only shares its parent's has none."""
    found = Worktree.around(home, Path(row.settings.cwd)) if row.settings.checkout else None
    return found if found and found == worktree_for(home, row.id) else None


async def moved_to_worktree(
    home: Path, session: str, settings: RunSettings, start: str = "HEAD"
) -> RunSettings:
    """Makes the session's worktree from the checkout that `settings` work in."""
    worktree = worktree_for(home, session)
    place = await asyncio.to_thread(worktrees.create, worktree, Path(settings.cwd), start)
    return replace(settings, cwd=str(place), checkout=settings.project)


class Worktrees(Feature):
    def __init__(self, session: Session, worktree: Worktree) -> None:
        super().__init__(session)
        self._worktree = worktree

    async def open(self) -> None:
        """`treadle gc` may have removed it since the last run."""
        worktree = self._worktree
        if not worktree.ready and worktree.origin:
            place = worktree.origin / self.session.cwd.relative_to(worktree.path)
            await asyncio.to_thread(worktrees.create, worktree, place)

    def prompt(self) -> str:
        text = Path(__file__).with_name("worktree.md").read_text()
        return text.strip().format(branch=self._worktree.branch)

    async def at_ending(self, status: Ending) -> None:
        session, branch = self.session, self._worktree.branch
        run = session.state.run
        message = f"{session.row.title}\n\nRun {run.number} of session {session.id}: {status}."
        text = f"the work is on the branch {branch}"
        # Any other child's work is its parent's to accept.
        if not session.row.parent or session.row.kind == "agent":
            text += f": `treadle merge {session.id}` brings it in"
        try:
            if left := await asyncio.to_thread(worktrees.commit_all, self._worktree, message):
                text += f". Left uncommitted in {self._worktree.path}: {', '.join(left)}"
            elif await asyncio.to_thread(worktrees.is_merged, self._worktree):
                text = f"the branch {branch} has nothing to merge"
        except (GitError, OSError) as error:
            text = f"the work was not committed: {error}"
        await session.commit(Noted(TOPIC, branch, text))


def features(session: Session) -> list[Feature]:
    worktree = worktree_of(session.runtime.home, session.row)
    return [Worktrees(session, worktree)] if worktree else []
