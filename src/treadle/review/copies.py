"""Makes and removes the worktree that a reviewer works in. It holds nothing worth keeping."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from treadle.core.errors import UsageError
from treadle.util.files import remove_trees
from treadle.workspace.git import Git
from treadle.workspace.locks import locked_folder
from treadle.workspace.worktrees.lifecycle import create_worktree
from treadle.workspace.worktrees.worktree import Worktree


def make_copy(worktree: Worktree, directory: Path, commit: str) -> None:
    if not Git(directory).commit_id(commit):
        raise UsageError("git no longer has the tree that was under review", "Start a new review.")
    remove_copy(worktree)
    create_worktree(worktree, directory, commit)


def remove_copy(worktree: Worktree) -> None:
    """Removes the worktree with its branch, or what a crash has left of either."""
    (worktree.folder / "ready").unlink(missing_ok=True)
    if (origin := worktree.origin) and origin.is_dir():
        with worktree.git(origin) as git:
            remove_trees(worktree.path)
            # Twice, since one that git was cut off in making is locked.
            git.run("worktree", "remove", "--force", "--force", str(worktree.path), ok=(0, 128))
            git.run("update-ref", "-d", worktree.ref)
    remove_trees(worktree.folder)


@asynccontextmanager
async def removal_lock(worktree: Worktree) -> AsyncIterator[None]:
    """Keeps the next runner waiting while a copy is removed without the session's lease."""
    worktree.folder.parent.mkdir(mode=0o700, exist_ok=True)
    async with locked_folder(worktree.folder.parent):
        yield
