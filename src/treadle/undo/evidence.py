"""Decides whose the changes between two points are, where the run worked unwatched.

A file that last changed after every such command had ended is somebody else's. Of the others
nothing on the disk tells, so undo asks.
"""

import math
import os
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from treadle.jobs import folder
from treadle.jobs.client import JobClient
from treadle.undo.intervals import Interval, PendingEdit, Point, WorkspaceWatch, quoted, unquoted
from treadle.util.files import digest
from treadle.workspace import git_state
from treadle.workspace.git import GitError
from treadle.workspace.snapshots import SnapshotStore

BESIDE_A_JOB = "it changed while a background job ran"
UNWATCHED = "it changed while the run was cut off or parked in the middle of a call"
BESIDE_A_SESSION = "it changed while session {} was at work here too"


def ended_at(job_client: JobClient, key: str) -> float:
    """Returns when the job's last process ended, by the disk's clock, or infinity if unknown."""
    state = job_client.job(key).state() if key else None
    if state and state.reserved:
        return -math.inf
    if state and state.exit and not state.exit.leftovers:
        with suppress(OSError):
            return (job_client.folder / key / folder.STATUS).stat().st_mtime
    return math.inf


def is_running(job_client: JobClient, key: str) -> bool:
    state = job_client.job(key).state() if key else None
    return bool(state and not state.gone and (not state.exit or state.exit.leftovers))


def may_have_changed(watch: WorkspaceWatch, now: Point) -> bool:
    """Whether anything of the run was at work since the watch's point, and `now` may differ."""
    is_unchanged = now.files and (now.files, now.git) == (watch.point.files, watch.point.git)
    return bool(watch.effects or watch.jobs) and not is_unchanged


def interval_until(
    store: SnapshotStore, job_client: JobClient, watch: WorkspaceWatch, now: Point, *, watched: bool
) -> Interval | None:
    """Returns the interval from the watch's point until `now`, or None if it is not the run's.

    `now` must be the files as they are.
    """
    if not may_have_changed(watch, now):
        return None
    keys = [*watch.effects.values(), *watch.jobs]
    if watch.effects and watched:
        return Interval(watch.point, now, prepares=watch.prepares)
    end = max(ended_at(job_client, key) for key in keys)
    if end < watch.point.at:
        return None
    doubt = UNWATCHED if watch.effects else BESIDE_A_JOB
    interval = Interval(watch.point, now, prepares=watch.prepares, doubt=doubt)
    return _note_later_changes(store, interval, end) if end < math.inf else interval


def edit_until(edit: PendingEdit, now: Point, *, watched: bool) -> Interval:
    """Returns a file tool's interval.

    A file that holds just what the tool was to write needs no witness.
    """
    certain = watched or all(_digest(unquoted(p)) == wanted for p, wanted in edit.files.items())
    return Interval(edit.point, now, exact=True, doubt="" if certain else UNWATCHED)


def _digest(path: str) -> str | None:
    with suppress(OSError):
        return digest(Path(path).read_bytes())
    return None


def _note_later_changes(store: SnapshotStore, interval: Interval, moment: float) -> Interval:
    """Adds the changed files, and parts of git, that were last written after that moment."""
    from treadle.workspace.snapshots import changes

    before, after = interval.before, interval.after
    files, git = list[str](), list[str]()
    with suppress(GitError, OSError):
        if before.files and after.files:
            paths = changes.between(store, before.files, after.files)[0]
            files = [quoted(path) for path in paths if _ctime(store.top / path) > moment]
        if before.git is not None and after.git is not None:
            moves = git_state.between(store, before.git, after.git).items()
            git = [quoted(name) for name, change in moves if _git_ctime(store, change) > moment]
    return replace(interval, later_files=tuple(files), later_git=tuple(git))


def _git_ctime(store: SnapshotStore, change: "git_state.GitChange") -> float:
    if change.after is None:
        return -math.inf
    item = change.after.item
    written = _ctime(Path(item.folder, item.name))
    # Even `git status` writes the index, so an entry is no later than its file.
    return min(written, _ctime(store.top / item.part)) if item.kind == "index" else written


def _ctime(path: Path) -> float:
    """Returns when a file last changed. Nothing says when a file was deleted."""
    with suppress(OSError):
        return os.lstat(path).st_ctime
    return -math.inf
