"""Works out which changes are a run's, as a chain of deltas for each file and part of git."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from treadle.core.errors import UsageError
from treadle.jobs.client import JobClient
from treadle.store import sessions
from treadle.store.database import Tx
from treadle.store.sessions import SessionRow
from treadle.undo import evidence
from treadle.undo.intervals import Interval, RecordedInterval, read_recording, unquoted
from treadle.workspace import git_state
from treadle.workspace.disposable import PYTHON_CACHES
from treadle.workspace.git import GitError, checkout_of
from treadle.workspace.snapshots import SnapshotStore, changes
from treadle.workspace.snapshots.changes import Compared, PathChange
from treadle.workspace.snapshots.store import folders_above

C = TypeVar("C")
CHANGED_LATER = "it changed again after the run's command had ended"
EXEMPT = "it was deleted, and undo keeps no copy of dependencies, caches or build products"


class RunDelta(NamedTuple, Generic[C]):
    """What one interval changed in one file or part of git."""

    change: C
    # Why it may be somebody else's.
    doubt: str = ""
    # When its interval began.
    at: float = 0.0


class Neighbour(NamedTuple):
    """A time in which another session was at work in the same checkout."""

    session: str
    began: float
    ended: float
    # None while it has yet to record what changed.
    recorded: RecordedInterval | None = None


@dataclass
class Attribution:
    """The deltas of some runs, oldest first, by path or by the name of a part of git."""

    home: Path
    store: SnapshotStore | None = None
    files: dict[str, list[RunDelta[PathChange]]] = field(default_factory=lambda: defaultdict(list))
    git: dict[str, list[RunDelta[git_state.GitChange]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    not_covered: dict[str, str] = field(default_factory=dict)
    folder_modes: dict[str, int] = field(default_factory=dict)


def neighbours(tx: Tx, job_client: JobClient, row: SessionRow, since: float) -> list[Neighbour]:
    """Finds when other sessions have worked in this one's checkout since that time."""
    cwd = Path(row.settings.cwd)
    top, found = checkout_of(cwd) or cwd, list[Neighbour]()
    lately = "WHERE updated >= ? OR status NOT IN ('completed', 'failed', 'stopped')"
    for other in sessions.select(tx, lately, since):
        theirs = Path(other.settings.cwd)
        own = sessions.within(other.id, row.id) and theirs == cwd
        near = cwd.is_relative_to(theirs) or (checkout_of(theirs) or theirs).is_relative_to(top)
        if own or not near or other.settings.checkout != row.settings.checkout:
            continue
        # One damaged session affects no other.
        with suppress(UsageError, ValueError):
            recording = read_recording(tx, other.id)
            found += [
                Neighbour(other.id, each.interval.before.at, each.interval.after.at, each)
                for each in recording.intervals
            ]
            if (watch := recording.watch) and (keys := [*watch.effects.values(), *watch.jobs]):
                ended = max(_ended(job_client, other, key) for key in keys)
                found += [Neighbour(other.id, watch.point.at, ended)] * theirs.is_relative_to(top)
    return [each for each in found if each.ended >= since]


def _ended(job_client: JobClient, row: SessionRow, key: str) -> float:
    ended = evidence.ended_at(job_client, key)
    is_believable = ended < math.inf or row.held or evidence.is_running(job_client, key)
    return ended if is_believable else row.updated


def attribute(
    home: Path, recorded: Sequence[RecordedInterval], others: Sequence[Neighbour], *, strict: bool
) -> Attribution:
    """Turns intervals into deltas, and marks those that may be somebody else's.

    Unless `strict`, an interval whose snapshots are gone is only listed as not covered.
    """
    found, made_exempt = Attribution(home), set[str]()
    store_of, known = cache(lambda span: span.store(home)), _compare_all(home, recorded)
    for seq, span, interval in recorded:
        where = f"the step before event {seq}" if span.has_intervals else f"run {span.run}"
        if not (interval.before.files and interval.after.files):
            found.not_covered[where if span.before else f"run {span.run}"] = "it has no snapshots"
            if not span.before:
                continue
        if found.store not in (None, store := store_of(span)):
            raise UsageError("these runs worked in different directories", "Take one at a time.")
        found.store = store
        beside = [o for o in others if o.began < interval.after.at and interval.before.at < o.ended]
        try:
            _add_files(found, store, interval, [] if interval.exact else beside, known)
            _add_git(found, store, interval, beside)
            deleted = _deleted_exempt(store, interval, made_exempt)
            found.not_covered |= dict.fromkeys(deleted, EXEMPT)
        except (GitError, OSError) as error:
            if strict:
                raise
            found.not_covered[where] = str(error).partition("\n")[0]
    return found


def _compare_all(home: Path, recorded: Sequence[RecordedInterval]) -> Compared:
    """Compares the intervals' trees at once, since a night's work has hundreds."""
    sides = ((each.interval.before.files, each.interval.after.files) for each in recorded)
    pairs = [(old.tree, new.tree) for old, new in sides if old and new and old.tree != new.tree]
    # What is wrong with the store shows at the interval that it concerns.
    with suppress(GitError, OSError):
        if len(pairs) > 2:
            return recorded[-1].span.store(home).git.many_tree_changes(pairs)
    return {}


def file_changes(
    store: SnapshotStore, interval: Interval, known: Compared | None = None
) -> tuple[dict[str, PathChange], dict[str, str]]:
    """Returns the changes that may be the run's, and the paths that the interval does not cover."""
    before, after = interval.before.files, interval.after.files
    if not (before and after):
        return {}, {}
    found, unknown = changes.between(store, before, after, known)
    if interval.prepares:
        found = {path: c for path, c in found.items() if c.before and not c.private}
    for path in map(unquoted, interval.later_files):
        if (change := found.pop(path, None)) and change.before:
            unknown[path] = CHANGED_LATER
    return found, unknown


def _git_changes(store: SnapshotStore, interval: Interval) -> dict[str, git_state.GitChange]:
    before, after = interval.before.git, interval.after.git
    if before is None or after is None:
        return {}
    found = git_state.between(store, before, after)
    later = set(map(unquoted, interval.later_git))
    return {name: change for name, change in found.items() if name not in later}


def _add_files(
    found: Attribution,
    store: SnapshotStore,
    interval: Interval,
    beside: Sequence[Neighbour],
    known: Compared,
) -> None:
    """Adds an interval's files, less what a neighbour's file tool is known to have written."""
    changed, unknown = file_changes(store, interval, known)
    found.not_covered |= unknown
    for snapshot in filter(None, (interval.before.files, interval.after.files) if changed else ()):
        found.folder_modes = store.metadata(snapshot).modes | found.folder_modes
    doubts = dict.fromkeys(changed, interval.doubt)
    for other in beside if changed else ():
        theirs = _their_files(found.home, store, other)
        for path in list(changed) if theirs is None else changed.keys() & theirs.keys():
            doubts[path] = doubts[path] or evidence.BESIDE_A_SESSION.format(other.session)
            by_file_tool = other.recorded and other.recorded.interval.exact
            if theirs and by_file_tool and changed[path] == theirs[path]:
                del changed[path]
    began = interval.before.at
    if not interval.exact:
        # A file that a file tool changed meanwhile, and that ended as it began, was put back.
        later = set(map(unquoted, interval.later_files))
        for path, chain in found.files.items():
            if path not in doubts and path not in later and (edits := _since(chain, began)):
                changed[path] = PathChange(edits[0].change.before, edits[0].change.before)
    for path, change in changed.items():
        doubt = doubts.get(path, interval.doubt)
        _interleave(found.files[path], RunDelta(change, doubt, began))


def _deleted_exempt(store: SnapshotStore, interval: Interval, made: set[str]) -> list[str]:
    """Lists the exempt folders that the interval deleted, except those that the runs had `made`.

    It adds those that the interval made. Python's caches come back by themselves, so none is named.
    """
    before, after = interval.before.files, interval.after.files
    if interval.exact or interval.prepares or not (before and after) or before == after:
        return []
    old, new = store.metadata(before), store.metadata(after)
    listed = (*new.disposable, *new.skipped, *new.large)

    def is_there(folder: str) -> bool:
        """A folder that has only stopped being exempt has its files in the snapshot."""
        if any(path.startswith(folder) or path in folders_above(folder) for path in listed):
            return True
        trees, inside = filter(None, (new.tree, new.private_tree)), f":(literal){folder}"
        return any(store.git.fields("ls-tree", "-z", tree, "--", inside) for tree in trees)

    gone = set(old.disposable).difference(new.disposable, made)
    made.update(set(new.disposable).difference(old.disposable))
    return [each for each in gone if Path(each).name not in PYTHON_CACHES and not is_there(each)]


def _since(chain: list[RunDelta[PathChange]], moment: float) -> list[RunDelta[PathChange]]:
    """Returns the last deltas, which file tools made inside an interval that began then."""
    count = next((n for n, delta in enumerate(reversed(chain)) if delta.at <= moment), len(chain))
    return chain[len(chain) - count :]


def _interleave(chain: list[RunDelta[PathChange]], whole: RunDelta[PathChange]) -> None:
    """Adds what is left of an interval's change, around the file tools' deltas inside it."""
    edits, now = _since(chain, whole.at), whole.change.before
    del chain[len(chain) - len(edits) :]
    for edit in edits:
        if now != edit.change.before:
            chain.append(whole._replace(change=PathChange(now, edit.change.before)))
        chain.append(edit._replace(at=whole.at))
        now = edit.change.after
    if now != whole.change.after:
        chain.append(whole._replace(change=PathChange(now, whole.change.after)))


def _their_files(
    home: Path, store: SnapshotStore, other: Neighbour
) -> dict[str, PathChange] | None:
    """Returns a neighbour's changes, by our paths, or None if it may have changed any file."""
    with suppress(GitError, OSError):
        if other.recorded:
            theirs = other.recorded.span.store(home)
            found = file_changes(theirs, other.recorded.interval)[0]
            return {os.path.relpath(theirs.top / path, store.top): c for path, c in found.items()}
    return None


def _add_git(
    found: Attribution, store: SnapshotStore, interval: Interval, beside: Sequence[Neighbour]
) -> None:
    if interval.prepares:
        return
    changed = _git_changes(store, interval)
    doubts = dict.fromkeys(changed, interval.doubt)
    for other in beside if changed else ():
        names = set(changed)
        with suppress(GitError, OSError):
            if recorded := other.recorded:
                names &= _git_changes(recorded.span.store(found.home), recorded.interval).keys()
        for name in names:
            doubts[name] = doubts[name] or evidence.BESIDE_A_SESSION.format(other.session)
    for name, change in changed.items():
        found.git[name].append(RunDelta(change, doubts[name], interval.before.at))
