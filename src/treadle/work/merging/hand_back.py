"""Gives the reason for a refused merge to the session, as a new run with its latest terms."""

import asyncio
import glob
import os
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.errors import Settled, UsageError
from treadle.core.text import path_text
from treadle.goals.protection import BASELINE
from treadle.runtime.driver import Driver
from treadle.runtime.feature_set import read_prompt
from treadle.runtime.runtime import Runtime
from treadle.sessions import lease, start
from treadle.sessions.caller import CallerResources
from treadle.settings.options import PROTECT, Options
from treadle.store import sessions
from treadle.store.database import Tx
from treadle.store.sessions import SessionRow
from treadle.work import CONFLICTED, Refusal
from treadle.work.fleet import FetchedWork, as_local, require_clone
from treadle.work.merging.evidence import Evidence, read_evidence
from treadle.work.merging.proof import proving
from treadle.work.merging.refusals import CAN_BE_HANDED_BACK, Unproven, indented
from treadle.work.merging.request import NOBODY, PLAIN
from treadle.work.merging.trial import as_options
from treadle.work.state import describe_work
from treadle.work.trees import find_branch
from treadle.workspace.git import open_checkout
from treadle.workspace.worktrees import merging, submodules
from treadle.workspace.worktrees.commits import commit_all
from treadle.workspace.worktrees.worktree import Worktree
from treadle.worktrees.message import from_paths

MERGED = "The user's branch has been merged into your files, so they are what a merge would give. "
MARKED = (
    "These files conflict: {}. Where git has left its markers, your side comes first. Resolve each "
    "so that both changes hold, and remove the markers. No git command is needed. "
)


async def hand_back(runtime: Runtime, session: str, caller: CallerResources) -> Driver:
    """Starts the run. Its worktree first gets the user's newer commits, conflicts and all."""
    row = await runtime.db.read(sessions.find, session)
    if row.parent:
        raise UsageError(f"{row.id} is a child session that has ended", f"Go on in {row.root}.")
    lease.refuse_unless_idle(row)
    worktree, evidence, refusal = await _find_refusal(runtime, row)
    terms = evidence.history.terms
    options = as_options(terms) if terms else Options()
    # Whatever would keep the run from starting shows before its files change.
    local = as_local(row, worktree).settings
    directory = local.project if row.fleet else None
    run = await start.draft(runtime, ev.Message(refusal.text), row.id, directory, options, caller)

    def is_unchanged(tx: Tx) -> None:
        if sessions.find(tx, row.id).run != row.run:
            raise Settled(f"session {row.id} has had another run meanwhile", "Nothing was done.")

    conflicts = None
    if not refusal.protected:
        async with lease.held(runtime, row.id, is_unchanged) as held:
            if isinstance(worktree, FetchedWork):
                from treadle.work.fleet.hand_back import merge_users_branch

                conflicts = await merge_users_branch(runtime, row, held, worktree)
                run = run._replace(before=await runtime.db.read(sessions.find, row.id))
            else:
                conflicts = await asyncio.to_thread(_merge_users_branch, worktree)
    merged = "" if conflicts is None else MERGED
    if conflicts:
        merged += MARKED.format(", ".join(map(path_text, conflicts)))
        if terms and terms.protect:
            # Both sides have rightly changed them, and the markers have to go.
            names = (os.path.relpath(worktree.path / at, Path(local.cwd)) for at in conflicts)
            exempt = [f"!{glob.escape(name)}" for name in names if not name.startswith("..")]
            run = run._replace(settings=PROTECT.set(run.settings, [*terms.protect, *exempt]))
    text = read_prompt(__file__, "hand_back.md").format(reason=refusal.text, merged=merged)

    def keep_baseline(tx: Tx) -> None:
        is_unchanged(tx)
        if refusal.protected and evidence.baseline:
            kept = replace(evidence.baseline, run=run.settings.budget)
            lease.append(tx, row.id, BASELINE.event(kept))

    message = run.environment.clean(ev.Message(text))
    return await start.begin(runtime, run._replace(message=message), keep_baseline)


async def _find_refusal(runtime: Runtime, row: SessionRow) -> tuple[Worktree, Evidence, Refusal]:
    """Finds why the work cannot be merged. Raises `Settled` if no reason is known."""
    evidence = await runtime.db.read(read_evidence, row)
    worktree = await find_branch(runtime, row)
    require_clone(row, worktree)
    if worktree and not evidence.refusal:
        await _record_known_fault(runtime, row.id)
        evidence = await runtime.db.read(read_evidence, row)
    if not (worktree and evidence.refusal):
        raise Settled(
            f"session {row.id} has nothing to hand back",
            f"`treadle merge {row.id}` finds out whether anything is wrong.",
        )
    return worktree, evidence, evidence.refusal


async def _record_known_fault(runtime: Runtime, session: str) -> None:
    """Records the refusal that a merge would meet, as far as that shows without any check."""
    work = await describe_work(runtime, session)
    if work.state not in ("unchecked", "failed"):
        return
    with suppress(*CAN_BE_HANDED_BACK):
        async with proving(runtime, session, PLAIN, NOBODY) as prover:
            await prover.refuse_unfit(await prover.candidate("HEAD"))
            if work.state == "failed":
                output = "\n".join(each.output for each in work.results if not each.passed)
                raise Unproven(indented(f"the work has {work.text}", output), "")


def _merge_users_branch(worktree: Worktree) -> tuple[str, ...] | None:
    """Returns the paths that conflict, or None if the branch has all of the user's commits.

    A conflict is committed with its markers, so that the model needs no git to resolve it, and the
    worktree is never in mid-merge.
    """
    if not (worktree.ready and worktree.origin):
        return None
    commit_all(worktree, from_paths)
    with worktree.git() as git:
        user = open_checkout(worktree.origin)
        ours, theirs = git.text("rev-parse", "HEAD"), user.text("rev-parse", "HEAD")
        if git.is_ancestor(theirs, ours):
            return None
        tree, conflicts = merging.merged_tree(git, ours, theirs)
        subject = CONFLICTED if conflicts else f"Merge {user.current_branch() or theirs}"
        commit = git.text("commit-tree", tree, "-p", ours, "-p", theirs, "-m", subject)
        follows = submodules.are_untouched(git)
        merging.into_checkout(git, ours, commit, converts=False)
        if follows:
            submodules.update(git, worktree.origin)
        return conflicts
