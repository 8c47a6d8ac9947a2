"""A session's changes as a person reviews them: in hunks, each with the steps that wrote it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from treadle.client.changes import Caveat
from treadle.client.diff import find_diff, left_out
from treadle.clones import has_own_workspace
from treadle.core.errors import NotFound
from treadle.core.text import path_text
from treadle.runtime.runtime import Runtime
from treadle.store import sessions
from treadle.store.events import select_events
from treadle.store.sessions import SessionRow
from treadle.undo.intervals import INTERVAL, SPAN, Span, decode
from treadle.work.diffs import blame, comments
from treadle.work.diffs.blame import Step
from treadle.work.diffs.comments import Reviewed
from treadle.work.diffs.generated import generated_files
from treadle.work.diffs.hunks import FileDiff, read_diff
from treadle.work.history import read_history
from treadle.work.merging.evidence import read_cut_off, read_evidence
from treadle.work.state import Work, describe_work
from treadle.work.trees import Comparison, compare, find_branch
from treadle.workspace.git import Git, GitError, open_checkout
from treadle.workspace.worktrees.worktree import Worktree

PRIVATE = "it is ignored, or a rule denies reading it"
NOT_KEPT = "it is a folder, or too large for a snapshot"


class AnnotatedFile(NamedTuple):
    diff: FileDiff
    # For each hunk or, if it has none, once for the file. Empty if they are not known.
    steps: list[list[Step]]
    # What kind of generated file it is, if it is one.
    generated: str = ""


class AnnotatedDiff(NamedTuple):
    work: Work
    # The log's length before any of this was read.
    seq: int
    has_comments: bool
    # The changes that have no diff, and those that may be somebody else's.
    not_shown: list[Caveat]
    doubtful: list[Caveat]
    files: Sequence[AnnotatedFile] = ()
    # All the changes, even if `files` has only those `since` the latest comments.
    trees: Reviewed | None = None
    since: bool = False
    # The last words of the latest run that no undo has taken back, if that completed.
    answer: str = ""


class _Found(NamedTuple):
    work: Work
    trees: Comparison | None
    # The trees of a session without a branch hold only the changed files.
    whole: bool
    not_shown: list[Caveat]
    doubtful: list[Caveat]


async def annotated_diff(runtime: Runtime, session: str, *, since: bool = False) -> AnnotatedDiff:
    """With `since`, it has only what changed after the latest comments, if git can still tell."""
    row = await runtime.db.read(sessions.find, session)
    found, changes, reviewed, history = await asyncio.gather(
        _find(runtime, row),
        runtime.db.read(blame.read_changes, row),
        comments.last_reviewed(runtime, row.id),
        runtime.db.read(read_history, row.id),
    )
    result = AnnotatedDiff(found.work, row.seq, bool(reviewed), found.not_shown, found.doubtful)
    if history.ending and history.ending.status == "completed":
        result = result._replace(answer=history.ending.text)
    if not (trees := found.trees):
        return result

    git, base = trees.git, trees.old
    if not found.whole:
        starts = (each.span.before.tree for each in changes if each.span and each.span.before)
        base = next(starts, base)

    def read() -> tuple[list[FileDiff], bool]:
        shown = trees
        if since and reviewed:
            # Nothing refers to the reviewed trees, so git may have pruned them.
            with suppress(GitError):
                shown = comments.since(reviewed, trees, whole=found.whole)
        return read_diff(git, shown.old, shown.new), shown is not trees

    (files, since), edits = await asyncio.gather(
        asyncio.to_thread(read), asyncio.to_thread(blame.edits_of, runtime.home, git, changes)
    )
    steps, kinds = await asyncio.gather(
        asyncio.to_thread(blame.steps_of, git, edits, files),
        asyncio.to_thread(generated_files, git, base, files),
    )
    listed = [AnnotatedFile(it, steps.get(it.path, []), kinds.get(it.path, "")) for it in files]
    return result._replace(files=listed, trees=Reviewed(trees.old, trees.new), since=since)


async def _find(runtime: Runtime, row: SessionRow) -> _Found:
    """Reads the state before the changes. So its version is never newer than what is shown."""
    if worktree := await _reachable_branch(runtime, row):
        work = await describe_work(runtime, row.id)
        trees, left = await asyncio.gather(
            compare(runtime, row.id), asyncio.to_thread(left_out, worktree)
        )
        return _Found(work, trees, True, left, [])
    found = await find_diff(runtime, row.id)
    trees, listed, private = found.trees, found.listed, set(map(path_text, found.private))
    shown = await asyncio.to_thread(trees.git.tree_changes, trees.old, trees.new) if trees else {}
    missing = {each.path for each in listed.files}.difference(map(path_text, shown))
    hidden = [Caveat(path, PRIVATE if path in private else NOT_KEPT) for path in sorted(missing)]
    return _Found(found.work, trees, False, hidden + listed.not_covered, listed.doubtful)


async def _reachable_branch(runtime: Runtime, row: SessionRow) -> Worktree | None:
    worktree = await find_branch(runtime, row)
    return worktree if worktree and worktree.origin and worktree.origin.is_dir() else None


async def has_changed_files(runtime: Runtime, session: str, after: int) -> bool:
    """Whether a step or an undo has been recorded as changing files since that event."""
    found = await runtime.db.read(select_events, session, ["rewound"], [INTERVAL.name], after)
    return bool(found)


class MergeContext(NamedTuple):
    """What the review page shows beside the work's state."""

    # Why the last merge was refused, for as long as that can be handed back.
    refusal: str
    # The checks' results are of the work's present tree, and not of an earlier one.
    results_apply: bool
    # The checkout that a merge would go into. None if it is the fleet's work, and no clone is here.
    checkout: str | None
    # What `read_cut_off` says.
    cut_off: str


async def merge_context(runtime: Runtime, work: Work) -> MergeContext:
    row = await runtime.db.read(sessions.find, work.session)
    found = await runtime.db.read(read_evidence, row)
    refusal = found.refusal.text if found.refusal else ""
    checkout: str | None = row.settings.project
    if has_own_workspace(row):
        from treadle.work.fleet.repositories import users_clone

        checkout = await users_clone(runtime, row)
    cut_off = await runtime.db.read(read_cut_off, row)
    return MergeContext(refusal, bool(found.history.verdict_on(work.tree)), checkout, cut_off)


async def object_store(runtime: Runtime, session: str) -> Git:
    """Returns a `Git` that has the files of the session's diff."""
    row = await runtime.db.read(sessions.find, session)
    if (worktree := await _reachable_branch(runtime, row)) and worktree.origin:
        return await asyncio.to_thread(open_checkout, worktree.origin)
    for record in reversed(await runtime.db.read(select_events, row.id, [], [SPAN.name])):
        if isinstance(span := decode(record.event), Span) and span.before:
            return (await asyncio.to_thread(span.store, runtime.home)).git
    raise NotFound(f"session {row.id} has changed no files")
