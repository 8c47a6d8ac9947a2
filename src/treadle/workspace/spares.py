"""Passes a finished worktree's copies on, so that a team does not copy them again for each step."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from treadle.workspace import copying, dependencies, ignored
from treadle.workspace.git import locked
from treadle.workspace.repository import open_checkout
from treadle.workspace.working_copy import ENVIRONMENTS
from treadle.workspace.worktrees import Worktree

FOLDER = "spares"


def signatures(worktree: Worktree) -> dict[str, str]:
    """What is installed in each of its folders of dependencies, by their paths from its folder."""
    folders = filter(dependencies.holds_dependencies, _folders(worktree))
    return {str(at.relative_to(worktree.folder)): dependencies.signature(at) for at in folders}


def _folders(worktree: Worktree) -> Iterator[Path]:
    entries, _ = ignored.status(open_checkout(worktree.path))
    found = (
        *(worktree.path / path for path in entries),
        *worktree.folder.glob(f"{ENVIRONMENTS}/*/*"),
    )
    return (path for path in found if path.is_dir() and path.resolve() == path)


def give(own: Worktree, parent: Worktree) -> None:
    """Takes the ignored folders out of a worktree whose work `parent` has merged.

    Dependencies that the work changed replace the parent's, whose code now needs them. The rest
    wait for the parent's next worktree.
    """
    with locked(own.copy_lock), locked(parent.copy_lock):
        if not (own.ready and (copy := own.copy)):
            return
        now = signatures(own)
        for folder in list(_folders(own)):
            name = folder.relative_to(own.folder)
            if now.get(str(name)) != copy.installed.get(str(name)):
                _move(folder, own, parent, name)
                if (theirs := parent.copy) and folder.is_relative_to(own.path):
                    brought = {*theirs.brought, str(folder.relative_to(own.path))}
                    parent.record(replace(theirs, brought=tuple(sorted(brought))))
            elif not os.path.lexists(spare := parent.folder / FOLDER / own.folder.name / name):
                spare.parent.mkdir(parents=True, exist_ok=True)
                folder.rename(spare)


def take(parent: Worktree, own: Worktree, wanted: Mapping[Path, Path]) -> dict[Path, Path]:
    """Of the parent's folders, each with its place in `own`, those that a spare now stands for."""
    taken = {}
    for source, target in wanted.items() if (parent.folder / FOLDER).exists() else ():
        name = target.relative_to(own.folder)
        for kept in (parent.folder / FOLDER).iterdir():
            if not (kept / name).is_dir():
                continue
            if dependencies.signature(kept / name) == dependencies.signature(source):
                _move(kept / name, Worktree(parent.folder.with_name(kept.name)), own, name)
                taken[source] = target
                break
            copying.remove(kept / name)
    return taken


def _move(folder: Path, old: Worktree, new: Worktree, name: Path) -> None:
    """The folder was made for `old`. It is staged, so that `new` never has half of it."""
    staged, target = new.staging / name, new.folder / name
    if target.parent.resolve() != target.parent:
        return
    copying.remove(staged)
    staged.parent.mkdir(parents=True, exist_ok=True)
    folder.rename(staged)
    moves = {str(old.folder): str(new.folder)}
    copying.relocate([(copying.survey(staged), staged)], new.staging, moves)
    target.parent.mkdir(parents=True, exist_ok=True)
    copying.remove(replaced := new.staging / "replaced")
    if os.path.lexists(target):
        target.rename(replaced)
    staged.rename(target)
    copying.remove(replaced)


def clear(parent: Worktree) -> None:
    copying.remove(parent.folder / FOLDER)
