"""Finds the git folders that a workspace's commands can write, and lists what is in them."""

import os
import re
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import Struct

from treadle.util.files import list_folder
from treadle.util.git_folders import git_folder, is_repository
from treadle.workspace.disposable import BYTECODE, CACHE_TAG, NOT_SOURCE, VENV_MARKER
from treadle.workspace.folder_scan import listing_of, names_in, stamp_of
from treadle.workspace.git import checkout_of
from treadle.workspace.git_state import disk
from treadle.workspace.git_state.disk import NEEDED_FOLDERS

# A repository in one of these is an installed dependency, or a cache.
NOT_SEARCHED = NOT_SOURCE | {BYTECODE}
MARKS_OF_A_CACHE = (f"/{VENV_MARKER}/", f"/{CACHE_TAG}/")
FANOUT = re.compile(r"objects/[0-9a-f]{2}/")
OBJECT_FOLDER = re.compile(rf"{FANOUT.pattern}|objects/pack/|lfs/objects/\w\w/\w\w/")
OBJECT = re.compile(r"[0-9a-f]{38,64}|[^.].*\.(pack|idx|mtimes|promisor)")
# What git makes again when it needs it, or writes only to read it back at once.
SCRATCH = re.compile(
    r"(worktrees/[^/]+/)?(FETCH_HEAD|COMMIT_EDITMSG|gc\.(log|pid)|fsmonitor.*)"
    r"|objects/(?!info/$|info/(http-)?alternates$|[0-9a-f]{2}/$|pack/$).+"
    r"|lfs/(tmp|incomplete|cache)/|info/refs|(.*/)?" + re.escape(disk.DRAFT)
)
SUBMODULE = re.compile(r"(worktrees/[^/]+/)?modules/.+")

Listing = dict[str, os.stat_result]


class Scanned(Struct):
    files: Listing = {}
    objects: Listing = {}
    # The stamp of each folder of loose objects, and those of them that were not listed.
    fanout: dict[str, str] = {}
    unchanged: set[str] = set()


def search(folder: Path, home: Path) -> list[str]:
    """Finds each `.git` in the workspace. It lists only the folders that have changed."""
    found, top, closed = [], str(folder), str(home)
    waiting = [top]
    while waiting:
        if (path := waiting.pop()) == closed:
            continue
        try:
            listing = listing_of(path)
        except OSError:
            continue
        names = f"/{listing.folders}/{listing.files}/"
        if "/.git/" in names:
            found.append(f"{path}/.git")
        if listing.folders and (path == top or not any(mark in names for mark in MARKS_OF_A_CACHE)):
            inner = names_in(listing.folders)
            waiting += [f"{path}/{name}" for name in inner if name not in NOT_SEARCHED]
    return found


def own_folders(workspace: Path) -> list[str]:
    """Lists the checkout's `.git`, and then the folder with its objects, if that is another."""
    if not (top := checkout_of(workspace)):
        return []
    link, folder = top / ".git", git_folder(top, even_broken=True)
    return [str(link), str(folder)] if folder and folder != link else [str(link)]


def scan(folders: Iterable[str], trusted: Mapping[str, Mapping[str, str]]) -> dict[str, Scanned]:
    """Lists what is in the git folders that exist, and in those of their submodules.

    A folder of loose objects that still has its `trusted` stamp is not listed.
    """
    found, known = {}, set(folders)
    waiting = sorted(known)
    while waiting:
        folder = waiting.pop()
        try:
            status = os.lstat(folder)
        except OSError:
            continue
        if os.path.realpath(above := os.path.dirname(folder)) != above:
            continue
        found[folder] = scanned = Scanned()
        if stat.S_ISDIR(status.st_mode):
            inner = _walk(folder, known, scanned, trusted.get(folder, {}))
            known.update(inner)
            waiting += inner
        else:
            scanned.files[""] = status
    return found


def _walk(folder: str, known: set[str], scanned: Scanned, trusted: Mapping[str, str]) -> list[str]:
    """Fills `scanned`, and returns the submodules that were not known."""
    waiting, submodules = [""], []
    while waiting:
        above = waiting.pop()
        has_objects = OBJECT_FOLDER.fullmatch(above)
        for entry in list_folder(f"{folder}/{above}"):
            name = above + entry.name
            try:
                if not entry.is_dir(follow_symlinks=False):
                    if has_objects and OBJECT.fullmatch(entry.name):
                        scanned.objects[name] = entry.stat(follow_symlinks=False)
                    elif not SCRATCH.fullmatch(name):
                        scanned.files[name] = entry.stat(follow_symlinks=False)
                    continue
                if name in NEEDED_FOLDERS:
                    scanned.files[name] = entry.stat(follow_symlinks=False)
                if FANOUT.fullmatch(inner := f"{name}/"):
                    scanned.fanout[inner] = mark = stamp_of(entry.stat(follow_symlinks=False))
                    if mark and trusted.get(inner) == mark:
                        scanned.unchanged.add(inner)
                        continue
            except OSError:
                continue
            if entry.path in known or SCRATCH.fullmatch(inner):
                continue
            if SUBMODULE.fullmatch(name) and is_repository(Path(entry.path)):
                submodules.append(entry.path)
            else:
                waiting.append(inner)
    return submodules
