"""A session's changes as a person reviews them: in hunks, each with the steps that wrote it."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from treadle.client.changes import Caveat
from treadle.client.diff import LazyDiff, find_diff
from treadle.core.errors import NotFound
from treadle.core.text import path_text
from treadle.runtime.runtime import Runtime
from treadle.store import sessions
from treadle.store.events import select_events
from treadle.undo.intervals import INTERVAL, SPAN, Span, decode
from treadle.work import blame, comments
from treadle.work.blame import Change, Step
from treadle.work.comments import Reviewed
from treadle.work.generated import generated_files
from treadle.work.hunks import FileDiff, read_diff
from treadle.work.state import Work
from treadle.work.trees import branch_of
from treadle.workspace.git import Git, GitError, open_checkout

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
    files: list[AnnotatedFile]
    # All the changes, even if `files` has only those `since` the latest comments.
    trees: Reviewed | None
    since: bool
    has_comments: bool
    # The changes that have no diff, and those that may be somebody else's.
    not_shown: list[Caveat]
    doubtful: list[Caveat]


async def annotated_diff(runtime: Runtime, session: str, *, since: bool = False) -> AnnotatedDiff:
    """With `since`, it has only what changed after the latest comments, if git can still tell."""
    row = await runtime.db.read(sessions.find, session)
    found, changes, reviewed = await asyncio.gather(
        find_diff(runtime, row.id),
        runtime.db.read(blame.read_changes, row),
        comments.last_reviewed(runtime, row.id),
    )
    whole = AnnotatedDiff(found.work, row.seq, [], None, False, bool(reviewed), [], [])
    return await asyncio.to_thread(
        _annotate, runtime.home, whole, found, changes, reviewed if since else None
    )


def _annotate(
    home: Path,
    result: AnnotatedDiff,
    found: LazyDiff,
    changes: list[Change],
    since: Reviewed | None,
) -> AnnotatedDiff:
    result = result._replace(not_shown=found.listed.not_covered, doubtful=found.listed.doubtful)
    if not (trees := found.trees):
        return result
    git, shown, base, not_shown = trees.git, trees, trees.old, []
    # The trees of snapshots hold only the changed files.
    if is_partial := "GIT_DIR" in git.env:
        starts = (each.span.before.tree for each in changes if each.span and each.span.before)
        base = next(starts, base)
        in_trees = set(map(path_text, git.tree_changes(trees.old, trees.new)))
        private = set(map(path_text, found.private))
        left = (each.path for each in found.listed.files if each.path not in in_trees)
        not_shown = [Caveat(path, PRIVATE if path in private else NOT_KEPT) for path in left]
    if since:
        # Nothing refers to the reviewed trees, so git may have pruned them.
        with suppress(GitError):
            shown = comments.since(since, trees, whole=not is_partial)
    files = read_diff(git, shown.old, shown.new)
    steps, generated = blame.steps_of(home, git, changes, files), generated_files(git, base, files)
    return result._replace(
        files=[
            AnnotatedFile(it, steps.get(it.path, []), generated.get(it.path, "")) for it in files
        ],
        trees=Reviewed(trees.old, trees.new),
        since=shown is not trees,
        not_shown=[*not_shown, *result.not_shown],
    )


async def has_changed_files(runtime: Runtime, session: str, after: int) -> bool:
    """Whether a step or an undo has been recorded as changing files since that event."""
    found = await runtime.db.read(select_events, session, ["rewound"], [INTERVAL.name], after)
    return bool(found)


async def object_store(runtime: Runtime, session: str) -> Git:
    """Returns a `Git` that has the files of the session's diff."""
    row = await runtime.db.read(sessions.find, session)
    if (worktree := branch_of(runtime.home, row)) and worktree.origin and worktree.origin.is_dir():
        return await asyncio.to_thread(open_checkout, worktree.origin)
    for record in reversed(await runtime.db.read(select_events, row.id, [], [SPAN.name])):
        if isinstance(span := decode(record.event), Span) and span.before:
            return (await asyncio.to_thread(span.store, runtime.home)).git
    raise NotFound(f"session {row.id} has changed no files")
