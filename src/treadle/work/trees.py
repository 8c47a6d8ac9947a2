"""Finds the tree of a session's work, and the two trees between which its changes lie.

For a branch they are those of the checkout's HEAD before and after a merge, so what a review shows
is what a merge brings. Nothing here changes a file, an index or a ref.
"""

import asyncio
import os
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from treadle.runtime.runtime import Runtime
from treadle.store import sessions
from treadle.store.sessions import SessionRow
from treadle.undo import operations
from treadle.work import Disposal
from treadle.work.history import read_history
from treadle.workspace.git import Git, open_checkout
from treadle.workspace.snapshots import changes
from treadle.workspace.worktrees import commits, merging, submodules
from treadle.workspace.worktrees.worktree import Worktree
from treadle.worktrees.feature import worktree_of


class Comparison(NamedTuple):
    """Two trees, and the `git` that has them."""

    git: Git
    old: str
    new: str
    # A merge would stop at these. The trees are then those of the branch's start and of its end.
    conflicts: tuple[str, ...] = ()


def branch_of(home: Path, row: SessionRow) -> Worktree | None:
    """Returns the session's worktree, if it has a branch that can be merged somewhere."""
    worktree = worktree_of(home, row)
    return worktree if worktree and worktree.origin else None


def work_tree(worktree: Worktree) -> str:
    """Returns the tree of the branch with all that a merge would first commit, or "" if gone."""
    with worktree.git(worktree.origin) as origin:
        tip = origin.text("rev-parse", "-q", "--verify", f"{worktree.ref}^{{tree}}", ok=(0, 1))
        if not (tip and worktree.ready):
            return tip
        git = open_checkout(worktree.path, *origin.locks)
        paths = commits.uncommitted_work(worktree, git)
        if not paths or git.current_branch() != worktree.branch:
            return tip
        with tempfile.TemporaryDirectory() as scratch:
            index = git.text("rev-parse", "--path-format=absolute", "--git-path", "index")
            trial = git.with_env(GIT_INDEX_FILE=shutil.copy2(index, os.path.join(scratch, "index")))
            left = {path for path in paths if path.endswith("/")} | git.filtered_paths(paths)
            submodules.add_all(trial, but=[*left, *worktree.copied_files.untracked(git)])
            return trial.text("write-tree")


async def compare(runtime: Runtime, session: str) -> Comparison | None:
    """Returns the session's changes. None if it has recorded none."""
    row = await runtime.db.read(sessions.find, session)
    if worktree := branch_of(runtime.home, row):
        history = await runtime.db.read(read_history, row.id)
        return await asyncio.to_thread(_compare_branch, worktree, history.disposals)
    found = await operations.diff(runtime, row.id)
    if not found.store:
        return None
    old, new = await asyncio.to_thread(changes.public_trees, found.store, found.files)
    return Comparison(found.store.git, old, new)


def _compare_branch(worktree: Worktree, disposals: list[Disposal]) -> Comparison | None:
    assert worktree.origin
    tree, git = work_tree(worktree), open_checkout(worktree.origin)
    last = disposals[-1] if disposals else None
    if last and last.after and tree in ("", last.tree):
        return Comparison(git, _tree_of(git, last.before), _tree_of(git, last.after))
    if not tree:
        return None
    tip = git.text("rev-parse", worktree.ref)
    if tree != _tree_of(git, tip):
        tip = git.text("commit-tree", tree, "-p", tip, "-m", "Uncommitted work")
    merged, conflicts = merging.merged_tree(git, "HEAD", tip)
    if conflicts:
        return Comparison(git, _tree_of(git, git.text("merge-base", "HEAD", tip)), tree, conflicts)
    return Comparison(git, _tree_of(git, "HEAD"), merged)


def _tree_of(git: Git, commit: str) -> str:
    return git.text("rev-parse", f"{commit}^{{tree}}")
