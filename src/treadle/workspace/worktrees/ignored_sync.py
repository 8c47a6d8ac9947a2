"""Passes ignored files between a team's worktrees, which git's merges do not carry.

They are compared and copied in parts. A part is a whole installed package, since two versions of
one must never mix, or else one file. Its name is its path from the worktree's folder.
"""

import filecmp
import hashlib
import json
import os
import re
import stat
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from treadle.util.files import is_folder, list_folder, remove_trees, write_whole
from treadle.workspace.disposable import CACHES, PYTHON_CACHES, holds_dependencies, is_cache
from treadle.workspace.git import Git, open_checkout
from treadle.workspace.locks import locked
from treadle.workspace.worktrees import copying, ignored, submodules
from treadle.workspace.worktrees.working_copy import ENVIRONMENTS, WorkingCopy
from treadle.workspace.worktrees.worktree import Worktree

_NODE_PACKAGE = re.compile(r"/node_modules/(@[^/]+/)?[^.@/][^/]*$")
# In the parent's folder: for each part, the commits of the work that last changed it.
AUTHORS = "authors.json"
# Each lists all that is in its node_modules. A package manager that finds none looks for itself.
INVENTORIES = (".package-lock.json", ".yarn-integrity")
SPARES = "spares"


class Fingerprint(NamedTuple):
    """Three digests of a part's files."""

    # The same after a package is installed again in the same version.
    shape: str
    # The same in a copy.
    age: str
    # The same only while nothing writes to it.
    identity: str

    @property
    def signature(self) -> str:
        return f"{self.shape} {self.identity}"


def ignored_entries(worktree: Worktree) -> list[Path]:
    """Lists its ignored files and folders, those of its submodules, and its environments."""
    found = {*worktree.folder.glob(f"{ENVIRONMENTS}/*/*")}
    for git in submodules.with_inner(open_checkout(worktree.path)):
        found |= {git.folder / path for path in ignored.status(git)[0]}
    return sorted(path for path in found if path.parent.resolve() == path.parent)


def touched_entries(worktree: Worktree, *, surely: bool = False) -> list[str]:
    """Lists the ignored files and folders that were made, changed or removed since it got them.

    It goes by the time of the last change to each inode, which no command can set back. A folder
    that has gained a cache looks just like one that has lost a file, and `surely` leaves it out.
    """
    copy = worktree.copy or WorkingCopy()

    def is_touched(path: str) -> bool:
        if os.path.basename(path) in (*CACHES, *PYTHON_CACHES):
            return False
        try:
            status = os.lstat(path)
        except OSError:
            return True
        inner = list_folder(path) if stat.S_ISDIR(status.st_mode) else ()
        is_excused = surely and any(each.name in PYTHON_CACHES for each in inner)
        is_newer = status.st_ctime_ns > copy.given_at and not is_excused
        return is_newer or any(is_touched(each.path) for each in inner)

    entries = {*ignored_entries(worktree), *(worktree.path / path for path in copy.brought)}
    return sorted(os.path.relpath(at, worktree.path) for at in entries if is_touched(str(at)))


def _fingerprints(entry: Path, folder: Path) -> dict[str, Fingerprint]:
    """Fingerprints the parts in an entry, by their paths from `folder`."""
    found = () if is_cache(entry) else _parts(str(entry))
    return {path.removeprefix(f"{folder}/"): _fingerprint(path) for path in found}


def _parts(path: str) -> Iterator[str]:
    if os.path.islink(path) or not os.path.isdir(path) or _is_package(path):
        yield path
    else:
        for inner in _listed(path):
            yield from _parts(inner)


def _is_package(folder: str) -> bool:
    if "/node_modules/" in folder:
        return bool(_NODE_PACKAGE.search(folder))
    is_python = folder.endswith(".dist-info") or os.path.exists(f"{folder}/__init__.py")
    return is_python and "-packages/" in folder


def _listed(folder: str) -> list[str]:
    return sorted(each.path for each in list_folder(folder) if each.name not in CACHES)


def _files(part: str) -> list[tuple[str, os.stat_result]]:
    """Lists a part's files by their paths in it. It visits every installed file, so it is lean."""
    files, folders = [], [part]
    with suppress(OSError):
        if not stat.S_ISDIR((status := os.lstat(part)).st_mode):
            return [("", status)]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as inside:
            for entry in inside:
                if entry.name in CACHES:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                else:
                    files.append((entry.path[len(part) :], entry.stat(follow_symlinks=False)))
    return sorted(files, key=itemgetter(0))


def _fingerprint(part: str) -> Fingerprint:
    files = _files(part)
    names = hashlib.sha256(os.fsencode("\0".join(name for name, _ in files)))
    manifest = b""
    if any(name == "/package.json" and stat.S_ISREG(each.st_mode) for name, each in files):
        with suppress(OSError):
            manifest = Path(f"{part}/package.json").read_bytes()

    def age(name: str, status: os.stat_result) -> object:
        # A copy's link is made anew if it names the worktree.
        if stat.S_ISLNK(status.st_mode):
            return os.fsencode(os.readlink(part + name).rpartition("/work/")[2])
        return status.st_mtime_ns

    def digest(values: object) -> str:
        whole = names.copy()
        whole.update(msgspec.msgpack.encode(values))
        return whole.hexdigest()[:12]

    return Fingerprint(
        shape=digest([manifest, [each.st_size for _, each in files]]),
        age=digest([(each.st_mode, age(name, each)) for name, each in files]),
        # Another link to a file, as to one in a package cache, changes its ctime.
        identity=digest(
            [(s.st_ino, s.st_ctime_ns if s.st_nlink == 1 else s.st_mtime_ns) for _, s in files]
        ),
    )


def _copy_parts(
    names: Collection[str], old: Worktree, new: Worktree, into: Path, lock: int
) -> None:
    """Copies those parts of `old` into an empty folder, with their paths made to fit `new`."""
    copies = [(copying.survey(old.folder / name), into / name) for name in names]
    # What cannot be read is left out, as it is of any worktree.
    copying.copy(copies, lock, lambda files: None)
    copying.relocate(copies, old.folder, {str(old.folder): str(new.folder)})


def _swap_parts(leaving: Iterable[str], arriving: Iterable[str], new: Path, into: Path) -> None:
    """Takes parts out of `into`, and moves others there from `new`, which it removes.

    Each leaves whole and arrives whole. No link is followed.
    """
    (old := new / "replaced").mkdir(parents=True)
    moves = [*((name, False) for name in leaving), *((name, True) for name in arriving)]
    for number, (name, arrives) in enumerate(moves):
        target = into / name
        nearest = next(up for up in target.parents if os.path.lexists(up))
        if not nearest.is_dir() or nearest.resolve() != nearest:
            continue
        if os.path.lexists(target):
            target.rename(old / str(number))
        if not (arrives and os.path.lexists(new / name)):
            _remove_if_empty(target.parent)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            (new / name).rename(target)
    remove_trees(new)


def _remove_if_empty(folder: Path) -> None:
    """Removes emptied folders among Python's packages, which it would import as packages."""
    while "-packages/" in str(folder) and folder.exists() and not _listed(str(folder)):
        remove_trees(folder)
        folder = folder.parent


def part_signatures(worktree: Worktree) -> dict[str, str]:
    """Signs each part as it is now, in a worktree that was made from another."""
    if not worktree.source.is_relative_to(worktree.folder.parent):
        return {}
    return {name: stamp.signature for name, stamp in _all_fingerprints(worktree).items()}


def _all_fingerprints(worktree: Worktree) -> dict[str, Fingerprint]:
    found = (_fingerprints(entry, worktree.folder) for entry in ignored_entries(worktree))
    return {name: stamp for each in found for name, stamp in each.items()}


def copy_changes_to_parent(own: Worktree, parent: Worktree, withheld: Container[Path] = ()) -> None:
    """Gives the parent the parts that merged work changed, apart from those `withheld`.

    Only those are copied, so work that was done side by side adds up. The worker keeps its own
    until the last has arrived, so after a crash it all begins again.
    """
    with locked(own.copy_lock), locked(parent.copy_lock) as lock:
        # It lasts as long as the worker's record. What the worker loses after it is no change.
        done = own.staging / "handed-over"
        if not (own.ready and (copy := own.copy)) or done.exists():
            return
        now = _all_fingerprints(own)
        changed = _changed_parts(own, parent, copy, now)
        changed -= _tracked(parent) if changed else set()
        if changed := {name for name in changed if own.folder / name not in withheld}:
            _apply(own, parent, changed, now, lock)
        write_whole(done, "")


def mirror_to_parent(own: Worktree, parent: Worktree, displaced: Iterable[Worktree] = ()) -> None:
    """Makes the parts that `own` changed, or that the `displaced` did, the same in the parent.

    It changes none of those worktrees, so it can be done again, or for another of them.
    """
    with locked(own.copy_lock), locked(parent.copy_lock) as lock:
        if not (own.ready and (copy := own.copy)):
            return
        now = _all_fingerprints(own)
        changed = _changed_parts(own, parent, copy, now)
        for other in displaced:
            if other.ready and (theirs := other.copy):
                changed |= _changed_parts(other, parent, theirs, _all_fingerprints(other))
        if not (changed := changed - _tracked(parent) if changed else changed):
            return
        arriving = changed & now.keys()
        installed = _note_dependencies(own, parent, changed)
        remove_trees(staged := parent.staging / "handover")
        _copy_parts(arriving, own, parent, staged, lock)
        _backdate(own, staged, arriving - installed)
        _swap_parts(changed - arriving, arriving, staged, parent.folder)


def _changed_parts(
    own: Worktree, parent: Worktree, copy: WorkingCopy, now: dict[str, Fingerprint]
) -> set[str]:
    changed = {name for name in now if now[name].signature != copy.installed.get(name)}
    return changed | {name for name in copy.installed.keys() - now if _is_gone(own, parent, name)}


def _is_gone(own: Worktree, parent: Worktree, name: str) -> bool:
    """Whether the work deleted the part. One that is only no longer ignored is git's to merge."""
    ours, theirs = own.folder / name, parent.folder / name
    became_folder = os.path.isdir(ours) and (theirs.is_symlink() or not os.path.isdir(theirs))
    return became_folder or not os.path.lexists(ours)


def _tracked(worktree: Worktree) -> set[str]:
    return {
        f"{git.folder.relative_to(worktree.folder)}/{path}"
        for git in submodules.with_inner(open_checkout(worktree.path))
        for path in git.fields("ls-files", "-z")
    }


def _note_dependencies(own: Worktree, parent: Worktree, changed: set[str]) -> set[str]:
    """Counts the folders of dependencies as the parent's copies. Returns the parts in them."""
    folders = [entry for entry in ignored_entries(own) if holds_dependencies(entry)]
    if copy := parent.copy:
        brought = (str(at.relative_to(own.path)) for at in folders if own.path in at.parents)
        parent.record(replace(copy, brought=tuple(sorted({*copy.brought, *brought}))))
    tops = {str(folder.relative_to(own.folder)) for folder in folders}
    return {name for name in changed if ignored.within(name, tops)}


def _apply(
    own: Worktree, parent: Worktree, changed: set[str], now: dict[str, Fingerprint], lock: int
) -> None:
    installed = _note_dependencies(own, parent, changed)
    contested = _contested(open_checkout(own.path), parent, changed)
    # Installing the old version again does not undo the other's upgrade.
    before = own.copy.installed if own.copy else {}
    changed = changed - {
        name
        for name in contested & installed & now.keys()
        if before.get(name, "").startswith(now[name].shape) and not name.endswith(INVENTORIES)
    }
    arriving = changed & now.keys()
    _backdate(own, own.folder, arriving - installed)
    remove_trees(staged := parent.staging / "handover")
    _copy_parts(arriving, own, parent, staged, lock)
    # What two made from different sources is right for neither, and a check must not pass on it.
    made = (at for at in contested & arriving if at not in installed or at.endswith(INVENTORIES))
    rivals = (name for name in made if not os.path.basename(name).startswith(".env"))
    remove_trees(*(staged / at for at in rivals if not _same(staged / at, parent.folder / at)))
    leaving = (changed | _other_versions(parent, arriving)) - arriving
    _swap_parts(leaving, arriving, staged, parent.folder)


def _contested(git: Git, parent: Worktree, changed: set[str]) -> set[str]:
    """Records who changed those parts. Returns those that work beside this one changed too."""
    authors: dict[str, list[str]] = {}
    with suppress(FileNotFoundError):
        authors = json.loads((parent.folder / AUTHORS).read_text())
    head = git.text("rev-parse", "HEAD")
    is_known = cache(lambda commit: git.is_ancestor(commit, head))
    for name in changed:
        authors[name] = [*(each for each in authors.get(name, ()) if not is_known(each)), head]
    write_whole(parent.folder / AUTHORS, json.dumps(authors))
    return {name for name in changed if len(authors[name]) > 1}


def _backdate(own: Worktree, folder: Path, names: Iterable[str]) -> None:
    """Dates parts to the work's start, so that a build tool takes merged sources as newer."""
    began = (own.folder / "origin").stat().st_mtime_ns
    for path in (folder / name for name in names):
        if os.path.lexists(path) and path.lstat().st_mtime_ns > began:
            os.utime(path, ns=(began, began), follow_symlinks=False)


def _same(one: Path, other: Path) -> bool:
    if one.is_symlink() and other.is_symlink():
        return one.readlink() == other.readlink()
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)


def _other_versions(parent: Worktree, names: Iterable[str]) -> set[str]:
    """Finds the parent's `.dist-info` folders of those Python packages, in any version."""
    return {
        str(other.relative_to(parent.folder))
        for record in (parent.folder / name for name in names if name.endswith(".dist-info"))
        for other in record.parent.glob(f"{record.name.partition('-')[0]}-*.dist-info")
    }


def keep_spares(own: Worktree, parent: Worktree) -> None:
    """Moves the ignored folders out of a finished worktree, to save copying for the next.

    A spare is only ever a saving: one that a crash loses is copied anew.
    """
    with locked(own.copy_lock), locked(parent.copy_lock):
        for folder in ignored_entries(own) if own.ready and own.copy else ():
            spare = parent.folder / SPARES / own.folder.name / folder.relative_to(own.folder)
            if is_folder(folder) and not os.path.lexists(spare):
                spare.parent.mkdir(parents=True, exist_ok=True)
                folder.rename(spare)


def reuse_spares(parent: Worktree, own: Worktree, wanted: Mapping[Path, Path]) -> dict[Path, Path]:
    """Moves spares to the `wanted` targets in `own`. Returns those that were served."""
    taken = {}
    for source, target in wanted.items() if (parent.folder / SPARES).exists() else ():
        name = target.relative_to(own.folder)
        found = (each for each in (parent.folder / SPARES).iterdir() if (each / name).is_dir())
        is_plain = is_folder(source) and target.parent.resolve() == target.parent
        if is_plain and (kept := next(found, None)):
            _reuse(kept, parent, own, name)
            taken[source] = target
    return taken


def _reuse(kept: Path, parent: Worktree, own: Worktree, name: Path) -> None:
    """Makes a spare equal to the parent's folder while staged, so `own` never has half of it."""
    staged, target = own.staging / name, own.folder / name
    staged.parent.mkdir(parents=True, exist_ok=True)
    (kept / name).rename(staged)
    moves = {str(parent.folder.with_name(kept.name)): str(own.folder)}
    copying.relocate([(copying.survey(staged), staged)], own.staging, moves)

    ours = _fingerprints(staged, own.staging)
    theirs = _fingerprints(parent.folder / name, parent.folder)
    missing = {at for at in theirs if at not in ours or ours[at].age != theirs[at].age}
    if (extra := ours.keys() - theirs) or missing:
        with locked(own.staging / "lock") as lock:
            _copy_parts(missing, parent, own, fresh := own.staging / "fresh", lock)
        _swap_parts(extra, missing, fresh, own.staging)
    target.parent.mkdir(parents=True, exist_ok=True)
    staged.rename(target)


def remove_spares(parent: Worktree) -> None:
    remove_trees(parent.folder / SPARES)
