"""Mends what names a workspace by its path, once the workspace has moved."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from treadle.workspace.repository import commit_id
from treadle.workspace.working_copy import WorkingCopy, translate
from treadle.workspace.worktrees import Worktree


def is_linked(worktree: Worktree) -> bool:
    """Whether git's link from the worktree to its repository still leads there."""
    with suppress(OSError):
        link = os.fsdecode((worktree.path / ".git").read_bytes()).removeprefix("gitdir: ")
        return (worktree.path / link.rstrip("\n")).is_dir()
    return (worktree.path / ".git").is_dir()


def owns(top: Path, worktree: Worktree) -> bool:
    """Whether the checkout at `top` is the one that the worktree was made from."""
    with worktree.git(top) as git:
        if not worktree.ready:
            return bool(commit_id(git, f"refs/heads/{worktree.branch}"))
        listed = git.text("worktree", "list", "--porcelain").splitlines()
        return top != worktree.path and f"worktree {worktree.path}" in listed


def repair_links(top: Path, worktree: Worktree) -> None:
    with worktree.git(top) as git:
        git.run("worktree", "repair")


def moved_copy(copy: WorkingCopy, old: Path, new: Path) -> WorkingCopy:
    """The old paths still lead to the worktree, since a virtual environment goes on naming them."""

    def moved(path: str) -> str:
        return translate(path, {str(old): str(new)})

    return replace(
        copy,
        checkouts=tuple(map(moved, copy.checkouts)),
        readable=tuple(map(moved, copy.readable)),
        moves=copy.moves | {moved(theirs): moved(own) for theirs, own in copy.moves.items()},
    )
