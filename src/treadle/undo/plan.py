"""Works out what some runs changed, and what it takes to undo that and nothing else."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from treadle.core.errors import TreadleError
from treadle.undo.attribution import Attribution, RunDelta
from treadle.undo.intervals import UndoRequest
from treadle.undo.timeline import RecordedRun
from treadle.workspace import git_state
from treadle.workspace.snapshots import SnapshotStore, changes, restore
from treadle.workspace.snapshots.changes import PathChange, PathVersion
from treadle.workspace.snapshots.restore import CONFLICT, join_consecutive, revert_changes
from treadle.workspace.worktrees.merging import Conflict

C = TypeVar("C")
NO_COPY = "there is no copy of it"


class Doubtful(TreadleError):
    """Undo cannot tell whose some changes are. Nothing was changed."""

    def __init__(self, doubts: Mapping[str, str]) -> None:
        self.doubts = dict(sorted(doubts.items()))
        super().__init__(
            "undo cannot tell whether the run made some of these changes",
            "Nothing was changed. --yes takes them back too. "
            "With --keep-edits, they stay as they are and the rest is done.",
        )


@dataclass
class Changes:
    """What some runs did, or what an undo does. Paths count from the top of the checkout."""

    runs: Sequence[RecordedRun]
    store: SnapshotStore | None = None
    files: dict[str, PathChange] = field(default_factory=dict)
    git: dict[str, git_state.GitChange] = field(default_factory=dict)
    # What the snapshots do not cover, each with the reason.
    not_covered: dict[str, str] = field(default_factory=dict)
    # The files and parts of git that may be somebody else's, each with the reason.
    doubtful: dict[str, str] = field(default_factory=dict)
    # Those that someone else has changed. An undo that returns has left them alone.
    edited: set[str] = field(default_factory=set)
    folder_modes: dict[str, int] = field(default_factory=dict)

    @property
    def commands(self) -> list[str]:
        """The calls that may have done more than change the workspace's files."""
        actions = (effect.action for run in self.runs for effect in run.effects)
        return list(dict.fromkeys(a.command or str(a) for a in actions if not a.changes))

    def patch(self, *, binary: bool = False) -> bytes:
        return changes.patch(self.store, self.files, binary=binary) if self.store else b""


def made_by(runs: Sequence[RecordedRun], attributed: Attribution) -> Changes:
    """Sums up the runs' deltas. Where it can, it leaves out what others did between them."""
    found = _new_changes(runs, attributed)
    for path, chain in sorted(attributed.files.items()):
        if found.store and (made := _changes(chain)):
            was = revert_changes(found.store, made[-1].after, made)
            change = PathChange(made[0].before if was == CONFLICT else was, made[-1].after)
            if change.before != change.after:
                found.files[path] = change
                found.doubtful |= _doubt(path, chain)
    for path in found.files.keys() & _private_at_start(found):
        sides = (each and replace(each, private=True) for each in found.files[path])
        found.files[path] = PathChange(*sides)
    for name, moves in sorted(attributed.git.items()):
        if parts := join_consecutive(_changes(moves)):
            found.git[name] = git_state.GitChange(parts[0][0], parts[-1][1])
            found.doubtful |= _doubt(name, moves)
    return found


def _private_at_start(found: Changes) -> set[str]:
    """Lists the files that were private as a run began.

    One step may stop git from ignoring a file, and a later one change it.
    """
    paths = set[str]()
    starts = {each.span.before for run in found.runs for each in run.intervals}
    for start in starts if found.files else ():
        if start and (store := found.store) and store.holds(start):
            metadata = store.metadata(start)
            paths.update(path for path, each in metadata.large.items() if each.private)
            if tree := metadata.private_tree:
                paths.update(store.git.fields("ls-tree", "-z", "-r", "--name-only", tree))
    return paths


def plan(runs: Sequence[RecordedRun], attributed: Attribution, request: UndoRequest) -> Changes:
    """Plans to take the deltas out of the workspace as it is, whose files must be in the store.

    Raises `Doubtful` or `Conflict` unless the request says what to do about those.
    """
    found = _new_changes(runs, attributed)
    if store := found.store:
        _plan_files(found, store, attributed, request.yes)
        _plan_git(found, store, attributed, request.yes)
    if found.doubtful and not (request.yes or request.keep_edits):
        raise Doubtful(found.doubtful)
    if found.edited and not request.keep_edits:
        hint = (
            "Nothing was changed. With --keep-edits, these stay as they are and the rest is done."
        )
        raise Conflict("this would overwrite later edits to", found.edited, hint)
    found.edited |= set() if request.yes else found.doubtful.keys()
    return found


def _plan_files(found: Changes, store: SnapshotStore, attributed: Attribution, yes: bool) -> None:
    for path, chain in sorted(attributed.files.items()):
        now = _on_disk(store.top, path, _changes(chain))
        wanted = revert_changes(store, now, _changes(chain))
        if doubt := _doubt(path, chain):
            surely = revert_changes(store, now, _changes(chain, certain=True))
            found.doubtful |= doubt if wanted not in (surely, CONFLICT) else {}
            wanted = wanted if yes else surely
        if wanted == CONFLICT:
            found.edited.add(path)
        elif wanted != now:
            found.files[path] = PathChange(now, wanted)
    lost = restore.unrestorable(store, found.files)
    found.not_covered = dict.fromkeys(lost, NO_COPY) | found.not_covered
    found.files = {path: change for path, change in found.files.items() if path not in lost}
    found.edited |= restore.conflicts(store.top, found.files)
    found.files = {path: change for path, change in found.files.items() if path not in found.edited}


def _on_disk(top: Path, path: str, made: Sequence[PathChange]) -> PathVersion | None:
    """Returns the file as it is now: the run's own version if equal, since that knows more."""
    if made and restore.is_on_disk(top, path, made[-1].after):
        return made[-1].after
    # A folder that is there again is as good as the empty one that went.
    if made and path.endswith("/") and restore.is_on_disk(top, path, made[0].before):
        return made[0].before
    return restore.on_disk(top, path)


def _plan_git(found: Changes, store: SnapshotStore, attributed: Attribution, yes: bool) -> None:
    for name, chain in sorted(attributed.git.items()):
        parts = join_consecutive(_changes(chain))
        certain = join_consecutive(_changes(chain, certain=True))
        # To put back lost objects or reflog entries takes nothing from anybody.
        was = chain[0].change.before
        only_restores = was and was.item.kind in ("objects", "reflog")
        if parts != certain and not only_restores:
            found.doubtful |= _doubt(name, chain)
            parts = parts if yes else certain
        if len(parts) > 1:
            found.edited.add(name)
        elif parts:
            found.git[name] = git_state.GitChange(*parts[0]).reversed()
    found.edited |= git_state.conflicts(store, found.git)


def _changes(chain: Sequence[RunDelta[C]], *, certain: bool = False) -> list[C]:
    return [each.change for each in chain if not (certain and each.doubt)]


def _doubt(name: str, chain: Sequence[RunDelta[C]]) -> dict[str, str]:
    return next(({name: each.doubt} for each in chain if each.doubt), {})


def _new_changes(runs: Sequence[RecordedRun], attributed: Attribution) -> Changes:
    found = Changes(runs, attributed.store, folder_modes=attributed.folder_modes)
    found.not_covered = dict(attributed.not_covered)
    if store := attributed.store:
        touched = (each for run in runs for e in run.effects for each in e.action.changes)
        for each in touched:
            if each.before == each.after or not (each.before or os.path.lexists(each.path)):
                continue
            if not Path(each.path).is_relative_to(store.folder):
                found.not_covered[each.path] = "it is outside the working directory"
            elif (path := os.path.relpath(each.path, store.top)) not in attributed.files:
                found.not_covered.setdefault(path, NO_COPY)
    return found
