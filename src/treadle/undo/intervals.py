"""Declares and reads undo's notes, which hold the intervals in which a run changed files.

Each note stands by itself, so writing one costs the same however long the log is. What happened
outside every interval is somebody else's.
"""

import os
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote_to_bytes

from msgspec import Struct

from treadle.core.events import Event, Forked, Noted
from treadle.core.keys import Note
from treadle.sessions import lease
from treadle.store.database import Tx
from treadle.store.events import select_events
from treadle.workspace.snapshots import Snapshot, SnapshotStore


class Span(Struct, frozen=True):
    """A run's workspace, with its snapshot from before the first effect, if one is kept."""

    run: int
    top: str = ""
    folder: str = ""
    before: Snapshot | None = None
    # Only in a run that has no intervals: all that differs from `before` is then the run's.
    after: Snapshot | None = None
    has_intervals: bool = False
    # Which folder had that path, so that its snapshots can follow it.
    identity: str = ""

    def store(self, home: Path) -> SnapshotStore:
        from treadle.workspace.relocation import current_store

        return current_store(home, self.top, self.folder, self.identity)


class Point(Struct, frozen=True, omit_defaults=True):
    """The workspace at one moment."""

    at: float
    # None if they could not be recorded.
    files: Snapshot | None = None
    # The id of the git state: "" if there is no repository, None if it was not recorded.
    git: str | None = None
    # In a worktree, where its branch stood.
    commit: str = ""
    # In a worktree that is off its branch, what HEAD held.
    head: str = ""


class Interval(Struct, frozen=True, omit_defaults=True):
    """The time between two points, in which something of the run was at work."""

    before: Point
    after: Point
    # It is a file tool's, whose points hold only the files that it names.
    exact: bool = False
    # Of a worktree's set-up. What that adds is there to stay.
    prepares: bool = False
    # Why these changes may be somebody else's.
    doubt: str = ""
    # The files and the parts of git that changed when nothing of the run was at work, quoted.
    later_files: tuple[str, ...] = ()
    later_git: tuple[str, ...] = ()


class PendingEdit(Struct, frozen=True):
    """A call of a file tool that has begun, and not ended."""

    point: Point
    # Its files, absolute and quoted, each with the digest that it is to have.
    files: dict[str, str | None]


class WorkspaceWatch(Struct, frozen=True, omit_defaults=True):
    """The latest point, and what has been at work since. A runner goes on from it after a crash."""

    point: Point
    # The effects by name, each with the key of its job or "".
    effects: dict[str, str] = {}
    # The keys of the commands that go on in the background.
    jobs: tuple[str, ...] = ()
    edits: dict[str, PendingEdit] = {}
    prepares: bool = False


class UndoRequest(Struct, frozen=True):
    """What the user asks of an undo."""

    runs: int = 1
    redo: bool = False
    keep_edits: bool = False
    # The last event to keep. With it, `runs` does not count.
    to: int | None = None
    # Also takes back what may be somebody else's.
    yes: bool = False


class UndoRecord(UndoRequest, frozen=True):
    """The note of an undo, with the files that it changes, as they were before it and after."""

    # Quoted.
    paths: tuple[str, ...] = ()
    before: Point | None = None
    after: Point | None = None


SPAN = Note[Span]("snapshots")
INTERVAL = Note[Interval]("snapshots.interval")
WATCH = Note[WorkspaceWatch]("snapshots.watch")
UNDOING = Note[UndoRecord](lease.UNDOING)
TOPICS: dict[str, Note[Any]] = {note.name: note for note in (SPAN, INTERVAL, WATCH, UNDOING)}


class RecordedInterval(NamedTuple):
    seq: int
    span: Span
    interval: Interval


class Recording(Struct):
    """All that a session has recorded itself, whether or not it has been undone."""

    intervals: list[RecordedInterval] = []
    watch: WorkspaceWatch | None = None
    # Every point that a note names, under the span whose store has it.
    points: dict[Span, list[Point]] = {}


class SnapshotRefs(NamedTuple):
    snapshots: set[Snapshot]
    git_states: set[str]


def decode(event: Event) -> Event | Span | Interval | WorkspaceWatch | UndoRecord:
    """Returns the value if the event sets one of these notes, and otherwise the event."""
    if isinstance(event, Noted) and event.value and event.topic in TOPICS:
        return TOPICS[event.topic].decode(event.value) or event
    return event


def read_recording(tx: Tx, session: str) -> Recording:
    """Reads a session's notes, without those that a fork has copied from its origin."""
    found, span = Recording(), None
    for record in select_events(tx, session, ["forked"], [*TOPICS]):
        match note := decode(record.event):
            case Forked():
                found, span = Recording(), None
            case Span() if note.before:
                span = note
                ends = (Point(record.at, note.before), Point(record.at, note.after))
                found.points.setdefault(span, []).extend(ends)
            case Interval() if span:
                found.intervals.append(RecordedInterval(record.seq or 0, span, note))
                found.points[span] += note.before, note.after
            case WorkspaceWatch() if span:
                found.watch = note
                found.points[span] += note.point, *(edit.point for edit in note.edits.values())
            case Noted(WATCH.name):
                found.watch = None
            case UndoRecord() if span:
                found.points[span] += filter(None, (note.before, note.after))
    return found


def snapshot_refs(tx: Tx, home: Path, session: str) -> dict[SnapshotStore, SnapshotRefs]:
    """Lists the snapshots and git states that a session has recorded, by their store.

    `diff`, `undo`, `undo --redo` and finishing an undo that was cut off need no others.
    """
    found = defaultdict[SnapshotStore, SnapshotRefs](lambda: SnapshotRefs(set(), set()))
    for span, points in read_recording(tx, session).points.items():
        refs = found[span.store(home)]
        refs.snapshots.update(point.files for point in points if point.files)
        refs.git_states.update(point.git for point in points if point.git)
    return dict(found)


def quoted(path: str) -> str:
    """Makes a path fit for a note, which is JSON. A file's name may be any bytes."""
    return quote(os.fsencode(path))


def unquoted(text: str) -> str:
    return os.fsdecode(unquote_to_bytes(text))
