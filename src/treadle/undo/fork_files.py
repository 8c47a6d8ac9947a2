"""The files that a worktree had at one event, for a fork to start from."""

import asyncio
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.grant import RunSettings
from treadle.runtime.runtime import Runtime
from treadle.store import milestones
from treadle.store.database import Tx
from treadle.store.sessions import SessionRow
from treadle.undo import attribution, intervals
from treadle.undo.intervals import Interval, Point, Span, Watch
from treadle.undo.timeline import Undoing
from treadle.workspace.snapshots import restore
from treadle.workspace.snapshots.changes import PathChange
from treadle.workspace.worktrees.commits import commit_all
from treadle.workspace.worktrees.worktree import Worktree
from treadle.worktrees.feature import moved_to_worktree, worktree_for


class Start(NamedTuple):
    commit: str
    span: Span | None = None
    # What leads from that commit's files to the step's.
    since: tuple[Interval, ...] = ()


def start_at(tx: Tx, session: str, at: int) -> Start | None:
    """None if the log does not say where the branch stood."""
    span, first, latest = None, None, None
    edits: list[Interval] = []
    for record in milestones.select(tx, session, ["run_ended", "forked"], intervals.TOPICS):
        later = (record.seq or 0) > at
        if later and latest:
            break
        match record.event:
            case ev.Forked():
                span, first, latest, edits = None, None, None, []
            case ev.RunEnded():
                first, edits = None, []
            case ev.Noted(intervals.SPAN, value) if value:
                span, first = intervals.span_in(value), None
            case ev.Noted(intervals.WATCH, value) if value:
                point = msgspec.convert(value, Watch).point
                if not latest or point.at != latest.at:
                    edits = []
                first, latest = first or point, point
            case ev.Noted(intervals.INTERVAL, value) if value:
                edits += [each for each in [msgspec.convert(value, Interval)] if each.exact]
            case ev.Noted(intervals.UNDOING, value) if value:
                latest = msgspec.convert(value, Undoing).after or latest
    return _start(span, first, latest, edits)


def _start(
    span: Span | None, first: Point | None, latest: Point | None, edits: list[Interval]
) -> Start | None:
    if first and latest and first.commit:
        return Start(first.commit, span, (Interval(first, latest), *edits))
    return Start(latest.commit) if latest and latest.commit else None


def changes_of(home: Path, start: Start) -> dict[str, PathChange]:
    """Without the ignored files, which a worktree gets as it is prepared. May raise `GitError`."""
    found: dict[str, PathChange] = {}
    for interval in start.since if start.span else ():
        assert start.span
        found |= attribution.file_changes(start.span.store(home), interval)[0]
    return {path: change for path, change in found.items() if not change.private}


def put_in(
    home: Path, worktree: Worktree, span: Span, files: dict[str, PathChange], why: str
) -> None:
    store = replace(span.store(home), top=worktree.path, folder=worktree.path)
    restore.apply(store, files, {})
    commit_all(worktree, why)


async def prepare_fork(
    runtime: Runtime, origin: SessionRow, id: str, at: int | None, settings: RunSettings
) -> RunSettings:
    """Gives the fork of a worktree session a worktree of its own, with the files as of `at`."""
    home, before = runtime.home, origin.settings
    if not before.checkout:
        return settings
    # The user chose to keep this work out of their checkout.
    theirs = Worktree.around(home, Path(before.cwd))
    start = await runtime.db.read(start_at, origin.id, at) if at else None
    files = await asyncio.to_thread(changes_of, home, start) if start else {}
    latest = theirs.branch if theirs and theirs.ready else "HEAD"
    settings = await moved_to_worktree(home, id, settings, start.commit if start else latest)
    own = worktree_for(home, id)
    if start and start.span and files:
        why = f"The files of session {origin.id} at event {at}"
        await asyncio.to_thread(put_in, home, own, start.span, files, why)
    if theirs and theirs.ready:
        own.record_fork_of(theirs)
    return settings
