"""Passes a finished worktree's copies on, so that a team does not copy them again for each step.

A spare is only ever a saving: one that a crash loses is copied anew.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from treadle.util.files import remove_trees
from treadle.workspace import copying, parts
from treadle.workspace.git import locked
from treadle.workspace.worktrees import Worktree

FOLDER = "spares"


def give(own: Worktree, parent: Worktree) -> None:
    """Takes the ignored folders out of a finished worktree, for the parent's next."""
    with locked(own.copy_lock), locked(parent.copy_lock):
        for folder in parts.entries(own) if own.ready and own.copy else ():
            spare = parent.folder / FOLDER / own.folder.name / folder.relative_to(own.folder)
            if folder.is_dir() and not folder.is_symlink() and not os.path.lexists(spare):
                spare.parent.mkdir(parents=True, exist_ok=True)
                folder.rename(spare)


def take(parent: Worktree, own: Worktree, wanted: Mapping[Path, Path]) -> dict[Path, Path]:
    """Of the parent's folders, each with its place in `own`, those that a spare now stands for."""
    taken = {}
    for source, target in wanted.items() if (parent.folder / FOLDER).exists() else ():
        name = target.relative_to(own.folder)
        found = (each for each in (parent.folder / FOLDER).iterdir() if (each / name).is_dir())
        is_folder = source.is_dir() and not source.is_symlink()
        if is_folder and target.parent.resolve() == target.parent and (kept := next(found, None)):
            _move(kept, parent, own, name)
            taken[source] = target
    return taken


def _move(kept: Path, parent: Worktree, own: Worktree, name: Path) -> None:
    """It is made equal to the parent's while it is staged, so that `own` never has half of it."""
    staged, target = own.staging / name, own.folder / name
    staged.parent.mkdir(parents=True, exist_ok=True)
    (kept / name).rename(staged)
    moves = {str(parent.folder.with_name(kept.name)): str(own.folder)}
    copying.relocate([(copying.survey(staged), staged)], own.staging, moves)

    ours = parts.stamps(staged, own.staging)
    theirs = parts.stamps(parent.folder / name, parent.folder)
    missing = {at for at in theirs if at not in ours or ours[at].age != theirs[at].age}
    if (extra := ours.keys() - theirs) or missing:
        with locked(own.staging / "lock") as lock:
            parts.copy(missing, parent, own, fresh := own.staging / "fresh", lock)
        parts.swap(extra, missing, fresh, own.staging)
    target.parent.mkdir(parents=True, exist_ok=True)
    staged.rename(target)


def clear(parent: Worktree) -> None:
    remove_trees(parent.folder / FOLDER)
