"""What a log says of the workspace: the intervals in which a run changed it.

Each note stands by itself, so writing one costs the same however long the log is. What happened
outside every interval is somebody else's.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote_to_bytes

import msgspec
from msgspec import Struct

from treadle.core.events import Noted
from treadle.sessions.lease import UNDOING as UNDOING
from treadle.store import milestones
from treadle.store.database import Tx
from treadle.workspace.snapshots import Snapshot, SnapshotStore
from treadle.workspace.snapshots.relocation import current_store

SPAN, INTERVAL, WATCH = "snapshots", "snapshots.interval", "snapshots.watch"
TOPICS = (SPAN, INTERVAL, WATCH, UNDOING)


class Span(Struct, frozen=True):
    """Where a run works, and the files before its first effect. With no `before`, none is kept."""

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

    def same_as(self, other: "Point") -> bool:
        return (self.files, self.git) == (other.files, other.git)


class Interval(Struct, frozen=True, omit_defaults=True):
    """Something of the run was at work from one point to the other."""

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


class Edit(Struct, frozen=True):
    """A file tool at work."""

    point: Point
    # Its files, absolute and quoted, each with the digest that it is to have.
    files: dict[str, str | None]


class Watch(Struct, frozen=True, omit_defaults=True):
    """The latest point, and what has been at work since. A runner goes on from it after a crash."""

    point: Point
    # The effects by name, each with the key of its job or "".
    effects: dict[str, str] = {}
    # The keys of the commands that go on in the background.
    jobs: tuple[str, ...] = ()
    edits: dict[str, Edit] = {}
    prepares: bool = False


class Named(NamedTuple):
    snapshots: set[Snapshot]
    git_states: set[str]


def span_in(note: Any) -> Span:
    return msgspec.convert(note, Span)


def noted(topic: str, value: Struct, text: str = "") -> Noted:
    return Noted(topic, msgspec.json.decode(msgspec.json.encode(value)), text)


def quoted(path: str) -> str:
    """A file's name may be any bytes, and a note is JSON."""
    return quote(os.fsencode(path))


def unquoted(text: str) -> str:
    return os.fsdecode(unquote_to_bytes(text))


def named_by(tx: Tx, home: Path, session: str) -> dict[SnapshotStore, Named]:
    """The snapshots and git states that a session's own part of its log names, by their store.

    `diff`, `undo`, `undo --redo` and finishing an undo that was cut off need no others.
    """
    found = defaultdict[SnapshotStore, Named](lambda: Named(set(), set()))
    store = None
    for record in milestones.select(tx, session, ("forked",), TOPICS):
        if not isinstance(note := record.event, Noted):
            found.clear()
            store = None
        elif note.topic == SPAN and note.value:
            span = span_in(note.value)
            if span.before:
                store = span.store(home)
                found[store].snapshots.update(filter(None, (span.before, span.after)))
        elif store:
            for point in _points_in(note.value):
                found[store].snapshots.update(filter(None, [point.files]))
                found[store].git_states.update(filter(None, [point.git]))
    return dict(found)


def _points_in(value: Any) -> Iterator[Point]:
    if isinstance(value, dict) and isinstance(value.get("at"), float):
        yield msgspec.convert(value, Point)
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _points_in(each)
