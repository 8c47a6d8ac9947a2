"""Tells a run that makes progress from one whose rounds fail on the same files again and again.

What a check prints never counts. Nor do the reports and logs that it leaves, though the model
leaves more of them whenever it runs the check itself.
"""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from treadle.core import events as ev
from treadle.core.circles import without_numbers
from treadle.core.content import Value
from treadle.core.text import one_line
from treadle.goals.scope import VENDORED
from treadle.workspace import snapshots
from treadle.workspace.disposable import PYTHON_CACHES
from treadle.workspace.git import GitError

STALL_ROUNDS = 3
REMEMBERED_ROUNDS = 10
MAX_NAMES_COMPARED = 200


class Moment(NamedTuple):
    # Empty where no snapshot can be taken.
    tree: str
    at: float


class Failures(Value, frozen=True):
    """A run's failed rounds."""

    count: int = 0
    # How many of the latest found the same files.
    streak: int = 0
    # As the latest round's checks left it, with the time and the count of the model's replies.
    tree: str = ""
    at: float = 0.0
    replies: int = 0
    tried: tuple[str, ...] = ()

    @property
    def stalled(self) -> bool:
        return self.streak >= STALL_ROUNDS

    def after(self, attempt: str, left: Moment, replies: int, *, moved: bool) -> "Failures":
        tried = (*self.tried, f"{self.count + 1}. {one_line(attempt, 400)}")[-REMEMBERED_ROUNDS:]
        return Failures(self.count + 1, 1 if moved else self.streak + 1, *left, replies, tried)


class Writes(NamedTuple):
    """The paths that changed in some stretch of a run, and those of them that may be new."""

    paths: Collection[str]
    added: Collection[str]


def is_progress(between: Writes, by_checks: Writes, calls: str) -> bool:
    """Whether a file changed between two rounds that is not just what running the checks leaves.

    One that the model's `calls` name always counts: a formatter among the checks rewrites sources.
    """
    litter = sorted(by_checks.added)[:MAX_NAMES_COMPARED]

    def is_litter(path: str) -> bool:
        if os.path.basename(path) in calls:
            return False
        if path in by_checks.paths:
            return True
        return path in between.added and any(_named_alike(path, other) for other in litter)

    return not all(map(is_litter, between.paths))


def _named_alike(one: str, other: str) -> bool:
    """Whether two paths may differ only in random letters, which keep a length, or in numbers."""
    ours, theirs = one.split("/"), other.split("/")
    return len(ours) == len(theirs) and all(
        len(a) == len(b) or without_numbers(a) == without_numbers(b)
        for a, b in zip(ours, theirs, strict=True)
    )


def writes(
    home: Path, directory: Path, last: Moment, began: Moment, left: Moment
) -> tuple[Writes, Writes]:
    """Returns what changed since the `last` round, and what the checks of this one changed."""
    if last.tree and began.tree and left.tree:
        with suppress(GitError, OSError):
            store = snapshots.store_for(home, directory)
            return _between(store, last.tree, began.tree), _between(store, began.tree, left.tree)
    times = {path: at for path, at in _change_times(home, directory) if at > last.at}
    by_checks = {path for path, at in times.items() if at > began.at}
    return Writes(times, times), Writes(by_checks, by_checks)


def _between(store: snapshots.SnapshotStore, old: str, new: str) -> Writes:
    changes = store.git.tree_changes(old, new)
    return Writes(changes, {path for path, (before, _) in changes.items() if before is None})


def _change_times(home: Path, directory: Path) -> Iterator[tuple[str, float]]:
    """Yields each file's change time. It skips hidden folders, where programs keep their state."""
    skipped = VENDORED | PYTHON_CACHES
    for folder, folders, files in os.walk(directory):
        visible = (name for name in folders if name[0] != "." and name not in skipped)
        folders[:] = [name for name in visible if Path(folder, name) != home]
        for path in (os.path.join(folder, name) for name in files):
            with suppress(OSError):
                yield os.path.relpath(path, directory), os.lstat(path).st_ctime


def latest_calls(history: Sequence[ev.Turn], count: int) -> str:
    """Returns the arguments of the calls in so many of the latest replies."""
    replies = [turn for turn in history if isinstance(turn, ev.Reply)][::-1][:count]
    return "\n".join(call.arguments for reply in replies for call in reply.calls)
