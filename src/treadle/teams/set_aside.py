"""Keeps what is uncommitted in a task's worktree, which is about to be made equal to its branch.

Nothing tells the user's edits there from what a check wrote. Neither may be checked or merged as
the team's work, and the user's must not be lost.
"""

import asyncio
import tempfile

from treadle.clones import on_fleet
from treadle.core.text import path_text
from treadle.runtime.session import Session
from treadle.teams import branches
from treadle.teams.events import TASK_EVENT
from treadle.workspace.git import Git
from treadle.workspace.worktrees import submodules
from treadle.workspace.worktrees.private_git import KEPT
from treadle.workspace.worktrees.worktree import Worktree
from treadle.worktrees.feature import list_paths, worktree_for

TOLD = (
    "set aside from the task's worktree, since no step made these changes: {paths}. "
    "`git cherry-pick -n {ref}`{where} brings them back"
)


async def set_aside(session: Session) -> None:
    """Gives the changes a ref, and tells the user. They stay on disk until that is in the log."""
    worktree = worktree_for(session.runtime.home, session.id)
    if not on_fleet(session) and (lines := await asyncio.to_thread(_keep, worktree)):
        await session.commit(TASK_EVENT.event(None, "\n".join(lines)))


async def reset_task(session: Session) -> None:
    """Makes the task's worktree equal to its branch, and loses nothing."""
    await set_aside(session)
    await asyncio.to_thread(branches.tidy, worktree_for(session.runtime.home, session.id))


def _keep(worktree: Worktree) -> list[str]:
    if not worktree.ready:
        return []
    lines = []
    with worktree.git() as top:
        for git in submodules.with_inner(top):
            copies = worktree.copied_files.untracked(git) if git is top else []
            if kept := _commit_aside(git, copies):
                where = "" if git is top else f" in {path_text(str(git.folder))}"
                lines.append(TOLD.format(paths=list_paths(kept[1]), ref=kept[0], where=where))
    return lines


def _commit_aside(git: Git, but: list[str]) -> tuple[str, list[str]] | None:
    """Commits the files as they are, beside the branch. Returns the ref, and what differs."""
    if not git.uncommitted_paths():
        return None
    with tempfile.TemporaryDirectory() as scratch:
        trial = git.with_env(GIT_INDEX_FILE=f"{scratch}/index")
        trial.run("read-tree", git.text("write-tree", ok=(0, 128)) or "HEAD")
        submodules.add_all(trial, but, partly=True)
        tree = trial.text("write-tree")
    if not (changed := list(git.tree_changes("HEAD", tree))):
        return None
    commit = git.text("commit-tree", tree, "-p", "HEAD", "-m", "Set aside from a task's worktree")
    git.run("update-ref", KEPT + commit[:12], commit)
    return KEPT + commit[:12], changed
