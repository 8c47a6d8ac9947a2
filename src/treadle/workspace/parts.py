"""A worktree's ignored files, cut into the parts that are compared and copied between worktrees.

A part is a whole installed package, since two versions of one must never mix, or else one file.
Its name is its path from the worktree's folder, and so the same in every worktree.
"""

import hashlib
import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import msgspec

from treadle.util.files import remove_trees
from treadle.workspace import copying, ignored, submodules
from treadle.workspace.dependencies import holds_dependencies
from treadle.workspace.repository import open_checkout
from treadle.workspace.working_copy import ENVIRONMENTS
from treadle.workspace.worktrees import Worktree

# The mark that tools such as cargo and pytest put in a folder that they can make again.
CACHE_TAG = "CACHEDIR.TAG"
CACHES = (*ignored.USELESS, ".cache")
_NODE_PACKAGE = re.compile(r"/node_modules/(@[^/]+/)?[^.@/][^/]*$")


class Stamp(NamedTuple):
    """Three digests of a part's files."""

    # The same after a package is installed again in the same version.
    shape: str
    # The same in a copy.
    age: str
    # The same only while nothing writes to it.
    identity: str


def entries(worktree: Worktree) -> list[Path]:
    """Its ignored files and folders, those of its submodules, and its environments."""
    found = {*worktree.folder.glob(f"{ENVIRONMENTS}/*/*")}
    for git in submodules.with_inner(open_checkout(worktree.path)):
        found |= {git.folder / path for path in ignored.status(git)[0]}
    return sorted(path for path in found if path.parent.resolve() == path.parent)


def is_cache(entry: Path) -> bool:
    # Uv tags its environments too.
    tagged = os.path.exists(entry / CACHE_TAG) and not holds_dependencies(entry)
    return tagged or entry.name in CACHES


def stamps(entry: Path, folder: Path) -> dict[str, Stamp]:
    """Those of the parts in an entry, by their paths from `folder`."""
    found = () if is_cache(entry) else _parts(str(entry))
    return {path.removeprefix(f"{folder}/"): _stamp(path) for path in found}


def _parts(path: str) -> Iterator[str]:
    if os.path.islink(path) or not os.path.isdir(path) or _is_package(path):
        yield path
    else:
        for inner in _listed(path):
            yield from _parts(inner.path)


def _is_package(folder: str) -> bool:
    if "/node_modules/" in folder:
        return bool(_NODE_PACKAGE.search(folder))
    is_python = folder.endswith(".dist-info") or os.path.exists(f"{folder}/__init__.py")
    return is_python and "-packages/" in folder


def _listed(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError):
        found = (each for each in os.scandir(folder) if each.name not in CACHES)
        return sorted(found, key=lambda each: each.name)
    return []


def _files(part: str) -> list[tuple[str, os.stat_result]]:
    """By their paths from the part. This visits every installed file, so it has to be quick."""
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


def _stamp(part: str) -> Stamp:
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

    return Stamp(
        shape=digest([manifest, [each.st_size for _, each in files]]),
        age=digest([(each.st_mode, age(name, each)) for name, each in files]),
        # Another link to a file, as to one in a package cache, changes its ctime.
        identity=digest(
            [(s.st_ino, s.st_ctime_ns if s.st_nlink == 1 else s.st_mtime_ns) for _, s in files]
        ),
    )


def copy(names: Collection[str], old: Worktree, new: Worktree, into: Path, lock: int) -> None:
    """Copies those parts of `old` into an empty folder, with their paths made to fit `new`."""
    copies = [(copying.survey(old.folder / name), into / name) for name in names]
    # What cannot be read is left out, as it is of any worktree.
    copying.copy(copies, lock, lambda files: None)
    copying.relocate(copies, old.folder, {str(old.folder): str(new.folder)})


def swap(leaving: Iterable[str], arriving: Iterable[str], new: Path, into: Path) -> None:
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
    """Python would import an empty folder as a package."""
    while "-packages/" in str(folder) and folder.exists() and not _listed(str(folder)):
        remove_trees(folder)
        folder = folder.parent
