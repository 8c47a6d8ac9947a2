"""Frees the refs that keep what a worktree's commands committed off its branch."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from treadle.workspace.git import Git, GitError
from treadle.workspace.worktrees.private_git import KEPT
from treadle.workspace.worktrees.worktree import BRANCHES, Worktree

# After the worktree has gone. It is as long as git keeps a reflog.
KEPT_SECONDS = 90 * 24 * 3600


def refs_of(git: Git, worktree: Worktree) -> list[str]:
    """Lists those of the worktree and of its children's."""
    starts = tuple(f"{KEPT}{worktree.folder.name}{mark}" for mark in "/+")
    return [ref for ref in _listed(git) if ref.startswith(starts)]


def is_on_a_branch(git: Git, ref: str) -> bool:
    """Whether a branch or a tag of the user's has the commit."""
    users = (f"--exclude={BRANCHES}*", "--branches", "--tags")
    return not git.text("rev-list", "-1", ref, "--not", *users, "--")


def prune(home: Path, dry_run: bool) -> Iterator[str]:
    """Removes and yields those that a branch has, or whose worktree went long ago."""
    every = [Worktree(folder) for folder in home.resolve().glob("worktrees/*")]
    long_ago = time.time() - KEPT_SECONDS
    gone = [e for e in every if not e.path.exists() and e.folder.stat().st_mtime < long_ago]
    expired = tuple(f"{KEPT}{each.folder.name}/" for each in gone)
    origins = {each.origin for each in every}
    for top in sorted(at for at in origins if at and not Worktree.around(home, at)):
        # Its repository may be gone.
        with suppress(GitError):
            for ref in _listed(git := Git(top)):
                if ref.startswith(expired) or is_on_a_branch(git, ref):
                    if not dry_run:
                        git.run("update-ref", "-d", ref)
                    yield ref


def _listed(git: Git) -> list[str]:
    return git.text("for-each-ref", "--format=%(refname)", KEPT).split()
