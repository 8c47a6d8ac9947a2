"""Gives a worktree what the work that it has merged did to ignored files.

Only the parts that the work changed are copied, so work that was done side by side adds up. The
worker keeps its own until the last is in place, so after a crash it all begins again.
"""

import filecmp
import json
import os
from collections.abc import Container, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from treadle.util.files import remove_trees, write_whole
from treadle.workspace import ignored, parts, repository, submodules
from treadle.workspace.dependencies import holds_dependencies
from treadle.workspace.git import Git, locked
from treadle.workspace.parts import Stamp
from treadle.workspace.repository import open_checkout
from treadle.workspace.worktrees import Worktree

# In the parent's folder: for each part, the commits of the work that last changed it.
AUTHORS = "authors.json"
# Each lists all that is in its node_modules. A package manager that finds none looks for itself.
INVENTORIES = (".package-lock.json", ".yarn-integrity")


def signatures(worktree: Worktree) -> dict[str, str]:
    """How each part is now. Only a worktree that was made from another hands any over."""
    if not worktree.source.is_relative_to(worktree.folder.parent):
        return {}
    return {name: _signature(stamp) for name, stamp in _stamps(worktree).items()}


def _signature(stamp: Stamp) -> str:
    return f"{stamp.shape} {stamp.identity}"


def _stamps(worktree: Worktree) -> dict[str, Stamp]:
    found = (parts.stamps(entry, worktree.folder) for entry in parts.entries(worktree))
    return {name: stamp for each in found for name, stamp in each.items()}


def hand_over(own: Worktree, parent: Worktree, withheld: Container[Path] = ()) -> None:
    """The paths in `own` that are `withheld` stay as the parent has them."""
    with locked(own.copy_lock), locked(parent.copy_lock) as lock:
        # It lasts as long as the worker's record. What the worker loses after it is no change.
        done = own.staging / "handed-over"
        if not (own.ready and (copy := own.copy)) or done.exists():
            return
        now = _stamps(own)
        changed = {name for name in now if _signature(now[name]) != copy.installed.get(name)}
        changed |= {name for name in copy.installed.keys() - now if _is_gone(own, parent, name)}
        changed -= _tracked(parent) if changed else set()
        if changed := {name for name in changed if own.folder / name not in withheld}:
            _apply(own, parent, changed, now, lock)
        write_whole(done, "")


def _is_gone(own: Worktree, parent: Worktree, name: str) -> bool:
    """One that is only no longer ignored is git's to merge."""
    ours, theirs = own.folder / name, parent.folder / name
    became_folder = os.path.isdir(ours) and (theirs.is_symlink() or not os.path.isdir(theirs))
    return became_folder or not os.path.lexists(ours)


def _tracked(worktree: Worktree) -> set[str]:
    return {
        f"{git.folder.relative_to(worktree.folder)}/{path}"
        for git in submodules.with_inner(open_checkout(worktree.path))
        for path in git.fields("ls-files", "-z")
    }


def _apply(
    own: Worktree, parent: Worktree, changed: set[str], now: dict[str, Stamp], lock: int
) -> None:
    folders = [entry for entry in parts.entries(own) if holds_dependencies(entry)]
    _record_brought(parent, (at.relative_to(own.path) for at in folders if own.path in at.parents))
    tops = {str(folder.relative_to(own.folder)) for folder in folders}
    installed = {name for name in changed if ignored.within(name, tops)}
    contested = _contested(open_checkout(own.path), parent, changed)
    # Installing the old version again does not undo the other's upgrade.
    before = own.copy.installed if own.copy else {}
    changed = changed - {
        name
        for name in contested & installed & now.keys()
        if before.get(name, "").startswith(now[name].shape) and not name.endswith(INVENTORIES)
    }
    arriving = changed & now.keys()
    _backdate(own, arriving - installed)
    remove_trees(staged := parent.staging / "handover")
    parts.copy(arriving, own, parent, staged, lock)
    # What two made from different sources is right for neither, and a check must not pass on it.
    made = (at for at in contested & arriving if at not in installed or at.endswith(INVENTORIES))
    rivals = (name for name in made if not os.path.basename(name).startswith(".env"))
    remove_trees(*(staged / at for at in rivals if not _same(staged / at, parent.folder / at)))
    leaving = (changed | _other_versions(parent, arriving)) - arriving
    parts.swap(leaving, arriving, staged, parent.folder)


def _record_brought(parent: Worktree, folders: Iterable[Path]) -> None:
    if copy := parent.copy:
        parent.record(replace(copy, brought=tuple(sorted({*copy.brought, *map(str, folders)}))))


def _contested(git: Git, parent: Worktree, changed: set[str]) -> set[str]:
    """Records who changed those parts. Returns those that work beside this one changed too."""
    authors: dict[str, list[str]] = {}
    with suppress(FileNotFoundError):
        authors = json.loads((parent.folder / AUTHORS).read_text())
    head = git.text("rev-parse", "HEAD")
    is_known = cache(lambda commit: repository.is_ancestor(git, commit, head))
    for name in changed:
        authors[name] = [*(each for each in authors.get(name, ()) if not is_known(each)), head]
    write_whole(parent.folder / AUTHORS, json.dumps(authors))
    return {name for name in changed if len(authors[name]) > 1}


def _backdate(own: Worktree, names: Iterable[str]) -> None:
    """To a build tool, every source that was merged since the work began is then the newer."""
    began = (own.folder / "origin").stat().st_mtime_ns
    for path in (own.folder / name for name in names):
        if path.lstat().st_mtime_ns > began:
            os.utime(path, ns=(began, began), follow_symlinks=False)


def _same(one: Path, other: Path) -> bool:
    if one.is_symlink() and other.is_symlink():
        return one.readlink() == other.readlink()
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)


def _other_versions(parent: Worktree, names: Iterable[str]) -> set[str]:
    """The parent's records of those Python packages, which have the version in their names."""
    return {
        str(other.relative_to(parent.folder))
        for record in (parent.folder / name for name in names if name.endswith(".dist-info"))
        for other in record.parent.glob(f"{record.name.partition('-')[0]}-*.dist-info")
    }
