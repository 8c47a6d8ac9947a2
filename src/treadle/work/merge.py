"""Brings a session's worktree into the checkout that it was made from."""

import asyncio
from pathlib import Path
from typing import Literal

from treadle.core.content import Value
from treadle.core.errors import UsageError
from treadle.core.text import path_text
from treadle.runtime.runtime import Runtime
from treadle.sessions import relocate
from treadle.sessions.lease import refuse_unless_idle
from treadle.sessions.validation import working_directory
from treadle.store import sessions
from treadle.store.sessions import SessionRow
from treadle.workspace.git import checkout_of, open_checkout
from treadle.workspace.worktrees import merging, submodules
from treadle.workspace.worktrees.commits import commit_all
from treadle.workspace.worktrees.worktree import Worktree, is_linked, was_made_from
from treadle.worktrees.feature import worktree_of


class Merged(Value, frozen=True):
    status: Literal["merged", "unchanged"]
    branch: str
    into: str
    files: list[str]
    # Still only in the worktree, since they could not be committed.
    left: list[str]


async def merge(runtime: Runtime, session: str) -> Merged:
    """Merges a session's branch. Files in the way raise `Conflict`, and nothing is changed."""
    row = await _follow_to_here(runtime, await runtime.db.read(sessions.find, session))
    worktree = worktree_of(runtime.home, row)
    if not (worktree and worktree.origin):
        raise UsageError(
            f"session {row.id} has no worktree of its own",
            f"It works in {row.settings.cwd}. `treadle diff {row.root}` shows the changes.",
        )
    refuse_unless_idle(row)
    return await asyncio.to_thread(_merge, worktree, worktree.origin, row.title)


def _merge(worktree: Worktree, into: Path, title: str) -> Merged:
    branch = worktree.branch
    left = commit_all(worktree, title or branch) if worktree.ready else []
    with worktree.git(into) as git:
        if not git.commit_id(f"refs/heads/{branch}"):
            return _merged(branch, into, [], left)
        own = open_checkout(worktree.path, *git.locks) if worktree.ready else None
        # A parent's next commit would take in a submodule that stayed behind, and undo the move.
        follows = into.is_relative_to(worktree.folder.parent) and submodules.are_untouched(git)
        files = merging.into_checkout(git, branch, f"Merge {branch}\n\n{title}", own)
        if follows:
            submodules.update(git, worktree.path)
    # A submodule's commits are no longer only in the worktree.
    left = left and commit_all(worktree, title or branch)
    return _merged(branch, into, files, left)


def _merged(branch: str, into: Path, files: list[str], left: list[str]) -> Merged:
    files, left = sorted(map(path_text, files)), sorted(map(path_text, left))
    return Merged("merged" if files else "unchanged", branch, str(into), files, left)


async def _follow_to_here(runtime: Runtime, row: SessionRow) -> SessionRow:
    """Has a session follow its repository to the current directory, if it has moved there."""
    worktree = worktree_of(runtime.home, row)
    if row.parent or row.fleet or not (worktree and worktree.origin):
        return row
    if Path(row.settings.project).is_dir() and (not worktree.ready or is_linked(worktree)):
        return row
    here = checkout_of(working_directory("."))
    if here is not None and await asyncio.to_thread(was_made_from, here, worktree):
        return await relocate.follow(runtime, row.id, str(here))
    if is_linked(worktree):
        return row
    raise UsageError(
        f"the repository of session {row.id} is no longer at {worktree.origin}",
        "If it has moved, give this command there.",
    )
