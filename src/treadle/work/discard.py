"""Marks a branch's work as not wanted, and later frees its worktree."""

import asyncio
from contextlib import suppress
from pathlib import Path

from treadle.core.errors import StoreError, UsageError
from treadle.runtime.runtime import Runtime
from treadle.sessions.lease import held, refuse_unless_idle
from treadle.sessions.validation import refuse_evaluation
from treadle.store import alerts, log, sessions
from treadle.store.sessions import SessionRow
from treadle.work import DISPOSAL, Disposal
from treadle.work.attempts import refuse_attempt
from treadle.work.history import read_history
from treadle.work.state import Work, describe_work
from treadle.work.trees import branch_of, is_whole, work_tree
from treadle.workspace.git import GitError
from treadle.workspace.worktrees.commits import holds_work, ignored_results
from treadle.workspace.worktrees.lifecycle import remove_worktree
from treadle.workspace.worktrees.worktree import Worktree


async def discard(runtime: Runtime, session: str, expect: str | None = None) -> Work:
    """Discards the work. Its branch stays until `gc`, and a run that changes it revives it."""
    row = await runtime.db.read(sessions.find, session)
    refuse_attempt(row, "discarded")
    refuse_evaluation(row, "discarded")
    if not (row.fleet or branch_of(runtime.home, row)):
        raise UsageError(
            f"session {row.id} has no branch to discard",
            f"It works in {row.settings.cwd}. `treadle undo {row.root}` takes its changes back.",
        )
    async with held(
        runtime, row.id, lambda tx: refuse_unless_idle(sessions.find(tx, row.id))
    ) as lease:
        work = await describe_work(runtime, row.id)
        if work.state == "discarded":
            return work
        work.require(expect)
        if work.state in ("merged", "empty"):
            raise UsageError(
                f"session {row.id} has nothing to discard", f"Its work is {work.text}."
            )
        stays = "on the remote" if row.fleet else "until `treadle gc` removes it"
        text = f"discarded: the branch {work.branch} stays {stays}"
        note = DISPOSAL.event(Disposal("discarded", work.tree), text)
        await runtime.db.write(lambda tx: log.append(tx, lease, [note]))
        await runtime.db.write(alerts.resolve, row.id, "failed")
    return await describe_work(runtime, row.id)


async def is_discarded(runtime: Runtime, row: SessionRow) -> bool:
    """Whether a session's branch holds just what was discarded. False if nothing can tell."""
    with suppress(GitError, OSError, StoreError):
        if (worktree := branch_of(runtime.home, row)) and worktree.ready:
            for last in (await runtime.db.read(read_history, row.id)).disposals[-1:]:
                if last.state == "discarded":
                    return await asyncio.to_thread(work_tree, worktree) == last.tree
    return False


async def remove_if_discarded(runtime: Runtime, row: SessionRow, dry_run: bool) -> Path | None:
    """Removes a session's worktree and branch if they hold nothing but what was discarded."""
    worktree = branch_of(runtime.home, row)
    if not (worktree and await is_discarded(runtime, row)):
        return None
    return worktree.path if await asyncio.to_thread(_remove, worktree, dry_run) else None


def _remove(worktree: Worktree, dry_run: bool) -> bool:
    if worktree.has_dependents:
        return False
    # No diff has shown these, so the user has not discarded them.
    if not is_whole(worktree) or ignored_results(worktree):
        return False
    with worktree.git(worktree.origin) as origin:
        if dry_run:
            return not holds_work(worktree, origin)
        return remove_worktree(worktree, origin, origin.text("rev-parse", worktree.ref))
