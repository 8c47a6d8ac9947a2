"""Starts the fork of a worktree session from the files that it had at one event."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.grant import RunSettings
from treadle.runtime.runtime import Runtime
from treadle.store.database import Tx
from treadle.store.events import select_events
from treadle.store.sessions import SessionRow
from treadle.undo import attribution, intervals
from treadle.undo.intervals import Interval, Span, UndoRecord, WorkspaceWatch
from treadle.workspace.snapshots import SnapshotStore, restore
from treadle.workspace.snapshots.changes import PathChange
from treadle.workspace.worktrees.commits import commit_all
from treadle.worktrees.feature import fork_worktree, worktree_for


class ForkBase(NamedTuple):
    commit: str
    span: Span | None = None
    # What leads from that commit's files to the event's.
    since: tuple[Interval, ...] = ()


async def prepare_fork(
    runtime: Runtime, origin: SessionRow, id: str, at: int | None, settings: RunSettings
) -> RunSettings:
    """Has the fork of a worktree session begin with the files as of event `at`, or the latest."""
    home = runtime.home
    start = await runtime.db.read(_fork_base, origin.id, at) if at else None
    if not (start and start.span):
        return await fork_worktree(home, origin, id, settings, start.commit if start else None)
    store = start.span.store(home)
    files = await asyncio.to_thread(_changes_since, store, start.since)
    settings = await fork_worktree(home, origin, id, settings, start.commit)
    if files:
        own = worktree_for(home, id)
        store = replace(store, top=own.path, folder=own.path)
        await asyncio.to_thread(restore.apply, store, files, {})
        await asyncio.to_thread(commit_all, own, f"The files of session {origin.id} at event {at}")
    return settings


def _fork_base(tx: Tx, session: str, at: int) -> ForkBase | None:
    """Finds the worktree's commit and files at that event, or None if the log does not say."""
    span, first, latest = None, None, None
    edits: list[Interval] = []
    for record in select_events(tx, session, ["run_ended", "forked"], [*intervals.TOPICS]):
        later = (record.seq or 0) > at
        if later and latest:
            break
        match event := intervals.decode(record.event):
            case ev.Forked():
                span, first, latest, edits = None, None, None, []
            case ev.RunEnded():
                first, edits = None, []
            case Span():
                span, first = event, None
            case WorkspaceWatch(point):
                if not latest or point.at != latest.at:
                    edits = []
                first, latest = first or point, point
            case Interval(exact=True):
                edits.append(event)
            case UndoRecord():
                latest = event.after or latest
    if first and latest and first.commit:
        return ForkBase(first.commit, span, (Interval(first, latest), *edits))
    return ForkBase(latest.commit) if latest and latest.commit else None


def _changes_since(store: SnapshotStore, since: Sequence[Interval]) -> dict[str, PathChange]:
    """Joins the intervals' changes, without the ignored files, which a worktree gets anyway."""
    found: dict[str, PathChange] = {}
    for interval in since:
        found |= attribution.file_changes(store, interval)[0]
    return {path: change for path, change in found.items() if not change.private}
