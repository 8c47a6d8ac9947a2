"""Marks a branch's work as not wanted, and later frees its worktree."""

import asyncio
from pathlib import Path

from treadle.core.errors import UsageError
from treadle.runtime.runtime import Runtime
from treadle.sessions.lease import held, refuse_unless_idle
from treadle.store import log, sessions
from treadle.store.sessions import SessionRow
from treadle.work import DISPOSAL, Disposal
from treadle.work.history import read_history
from treadle.work.state import Work, describe_work
from treadle.work.trees import branch_of, work_tree
from treadle.workspace.worktrees.lifecycle import remove_worktree
from treadle.workspace.worktrees.worktree import Worktree


async def discard(runtime: Runtime, session: str, expect: str | None = None) -> Work:
    """Discards the work. Its branch stays until `gc`, and a run that changes it revives it."""
    row = await runtime.db.read(sessions.find, session)
    if not branch_of(runtime.home, row):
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
        text = f"discarded: the branch {work.branch} stays until `treadle gc` removes it"
        note = DISPOSAL.event(Disposal("discarded", work.tree), text)
        await runtime.db.write(lambda tx: log.append(tx, lease, [note]))
    return await describe_work(runtime, row.id)


async def remove_if_discarded(runtime: Runtime, row: SessionRow, dry_run: bool) -> Path | None:
    """Removes a session's worktree and branch if they hold just what was discarded."""
    worktree = branch_of(runtime.home, row)
    if not (worktree and worktree.ready):
        return None
    last = (await runtime.db.read(read_history, row.id)).disposals[-1:]
    if not last or last[0].state != "discarded":
        return None
    removed = await asyncio.to_thread(_remove, worktree, last[0].tree, dry_run)
    return worktree.path if removed else None


def _remove(worktree: Worktree, tree: str, dry_run: bool) -> bool:
    others = map(Worktree, worktree.folder.parent.iterdir())
    if any(other.ready and other.origin == worktree.path for other in others):
        return False
    if work_tree(worktree) != tree:
        return False
    with worktree.git(worktree.origin) as origin:
        return dry_run or remove_worktree(worktree, origin, origin.text("rev-parse", worktree.ref))
