"""Brings a session's work into the checkout that its worktree was made from, once it is proven."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from treadle.clones import has_own_workspace
from treadle.core.content import Value
from treadle.core.errors import Settled, UsageError
from treadle.core.text import path_text
from treadle.runtime.runtime import Runtime
from treadle.sessions import relocate
from treadle.sessions.validation import refuse_evaluation, working_directory
from treadle.store import alerts, sessions
from treadle.store.sessions import SessionRow
from treadle.work import DISPOSAL, LANDING, Disposal
from treadle.work.attempts import refuse_attempt
from treadle.work.fleet import require_clone
from treadle.work.merging.candidate import Candidate
from treadle.work.merging.proof import Proof, Proven, Prover, proving, to_the_end
from treadle.work.merging.refusals import TargetMoved, require_target, target_of
from treadle.work.merging.request import NOBODY, PLAIN, Audience, MergeRequest
from treadle.work.strays import find_strays
from treadle.work.trees import find_branch, left_uncommitted
from treadle.workspace.git import Git, checkout_of, open_checkout
from treadle.workspace.locks import locked_folder
from treadle.workspace.worktrees import merging, submodules
from treadle.workspace.worktrees.worktree import is_linked, was_made_from
from treadle.worktrees.feature import list_paths, worktree_of

# How often the result is proven, if the user's branch keeps moving meanwhile.
MAX_ATTEMPTS = 3


class Merged(Value, frozen=True):
    status: Literal["merged", "unchanged"]
    branch: str
    # The checkout's folder.
    into: str
    files: list[str]
    # Still only in the worktree, since they could not be committed.
    left: list[str]
    # The branch that is checked out there, and the commit that it is at now.
    target: str
    commit: str
    # None if there was nothing to merge.
    proof: Proof | None = None
    # The proof as one line.
    text: str = ""
    # What the commit went through.
    hooks: list[str] = []
    signed: bool = False

    def __str__(self) -> str:
        if self.status == "unchanged":
            return f"{self.branch} has no changes to bring in"
        return f"merged {self.branch} into {self.target}, as {self.commit[:12]}"


async def merge(
    runtime: Runtime, session: str, request: MergeRequest = PLAIN, to: Audience = NOBODY
) -> Merged:
    """Merges a session's branch. `Conflict` and `Unproven` have changed nothing of the user's."""
    row = await _follow_to_here(runtime, await runtime.db.read(sessions.find, session))
    refuse_attempt(row, "merged")
    refuse_evaluation(row, "merged")
    worktree = (
        await find_branch(runtime, row)
        if has_own_workspace(row)
        else worktree_of(runtime.home, row)
    )
    require_clone(row, worktree)
    if not (worktree and worktree.origin):
        raise UsageError(
            f"session {row.id} has no worktree of its own",
            f"It works in {row.settings.cwd}. `treadle diff {row.root}` shows the changes.",
        )
    # Another merge into the checkout would void what this one proves.
    turn = locked_folder(
        worktree.origin, lambda: to.show and to.show("waiting for another merge into this checkout")
    )
    async with turn, proving(runtime, row.id, request, to) as prover:
        await prover.tell_if_moved()
        target = await asyncio.to_thread(target_of, prover.git)
        for _ in range(MAX_ATTEMPTS):
            with suppress(TargetMoved):
                merged = await _attempt(prover, target)
                if merged.status == "merged":
                    await runtime.db.write(alerts.resolve, row.id, "failed")
                return merged
            if await asyncio.to_thread(target_of, prover.git) != target:
                hint = "Nothing was changed. Merge again, on the branch that you want."
                raise Settled(f"your checkout left {target} during the checks", hint)
            await prover.show(f"{target} has moved, so the merge begins again")
    raise Settled(f"{target} keeps moving during the checks", "Nothing was changed. Merge again.")


async def _attempt(prover: Prover, target: str) -> Merged:
    """Proves the work on top of HEAD, and lands it."""
    git, worktree = prover.git, prover.worktree
    head, tip = await asyncio.to_thread(_ends, prover)
    found = await prover.candidate(head) if tip else None
    if not found or (
        not found.conflicts and found.tree == await asyncio.to_thread(git.tree_id, head)
    ):
        await _record_earlier_landing(prover, head)
        left = _names(found.left if found else ())
        return Merged("unchanged", worktree.branch, str(git.folder), [], left, target, head)
    await prover.refuse_unfit(found)
    await prover.refuse_leaks(found)
    # What is in the way shows now, and not after a long check.
    await asyncio.to_thread(_make_way, prover, found)
    if strays := await asyncio.to_thread(find_strays, git, head, found.tree):
        await prover.show(f"these new files look stray: {list_paths(strays)}")
    proven = await prover.prove(found, message=await prover.answered_message(), into=target)
    return await to_the_end(_land(prover, target, found, proven))


def _ends(prover: Prover) -> tuple[str, str | None]:
    """Returns HEAD and the session's tip, once any git that a crash left running has ended."""
    with prover.worktree.git(prover.git.folder) as git:
        return git.text("rev-parse", "HEAD"), git.commit_id(prover.worktree.ref)


def _own_checkout(prover: Prover, git: Git) -> Git | None:
    return open_checkout(prover.worktree.path, *git.locks) if prover.worktree.ready else None


def _make_way(prover: Prover, found: Candidate) -> None:
    with prover.worktree.git(prover.git.folder) as git:
        own = _own_checkout(prover, git)
        merging.make_way(git, found.onto, found.tree, own, converts=prover.is_users)


async def _land(prover: Prover, target: str, found: Candidate, proven: Proven) -> Merged:
    worktree = prover.worktree
    tree = await asyncio.to_thread(prover.git.tree_id, worktree.ref)
    disposal = Disposal("merged", tree, target, found.onto, proven.commit)
    await prover.note(LANDING.event(disposal))
    files = await asyncio.to_thread(_move_checkout, prover, disposal)
    await prover.note(DISPOSAL.event(disposal, f"merged into {target}: {proven.text}"))
    left = await asyncio.to_thread(left_uncommitted, worktree) if found.left else []
    return Merged(
        "merged",
        worktree.branch,
        str(prover.git.folder),
        _names(files),
        _names(left),
        target,
        proven.commit,
        proven.proof,
        proven.text,
        list(proven.hooks),
        proven.signed,
    )


def _move_checkout(prover: Prover, merge: Disposal) -> list[str]:
    with prover.worktree.git(prover.git.folder) as git:
        require_target(git, merge.into, merge.before)
        # A parent's next commit would take in a submodule that stayed behind, and undo the move.
        follows = not prover.is_users and submodules.are_untouched(git)
        own = _own_checkout(prover, git)
        files = merging.into_checkout(git, merge.before, merge.after, own, converts=prover.is_users)
        if prover.is_users:
            # As after `git merge`. An older one would make a reset to it drop the user's commits.
            git.run("update-ref", "--no-deref", "ORIG_HEAD", merge.before)
        if follows:
            submodules.update(git, prover.worktree.path)
        return files


async def _record_earlier_landing(prover: Prover, head: str) -> None:
    """Records a merge that had moved the user's branch when a crash came."""
    evidence, git = await prover.evidence(), prover.git
    if not (merge := evidence.landing) or merge in evidence.history.disposals:
        return
    if await asyncio.to_thread(
        lambda: git.commit_id(merge.after) and git.is_ancestor(merge.after, head)
    ):
        await prover.note(DISPOSAL.event(merge, f"merged into {merge.into}"))


def _names(paths: Iterable[str]) -> list[str]:
    return sorted(map(path_text, paths))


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
