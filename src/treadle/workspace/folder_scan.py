"""Notices changes to folders cheaply: one `lstat` for each folder that has not changed."""

import fcntl
import os
import stat
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

# A clock tick: a second change within one leaves the times as they are.
TICK_NS = 12_000_000
# The same, on a file system that keeps whole seconds.
COARSE_TICK_NS = 2_100_000_000
MAX_REMEMBERED_FOLDERS = 100_000
# Linux's FS_IOC_GETVERSION. A new folder often gets the inode that a deleted one had.
_GET_GENERATION = 0x80087601


class Listing(NamedTuple):
    stamp: str
    mode: int
    # Names joined by "/", which is quick to store and to compare.
    folders: str
    files: str


_remembered: dict[str, Listing] = {}


def stamp_of(status: os.stat_result) -> str:
    """Returns a text that differs after any change, or "" while it is too early to be sure."""
    changed = status.st_ctime_ns
    if abs(time.time_ns() - changed) < (TICK_NS if changed % 1_000_000_000 else COARSE_TICK_NS):
        return ""
    return _stamp(status)


def has_stamp(status: os.stat_result, stamp: str) -> bool:
    """Whether nothing has changed since `stamp_of` gave that text."""
    return stamp == _stamp(status)


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ctime_ns} {status.st_mtime_ns} {status.st_ino} {status.st_size}"


def names_in(joined: str) -> list[str]:
    return joined.split("/") if joined else []


def listing_of(path: str, known: Listing | None = None) -> Listing:
    """Lists a readable folder, or raises `OSError`. Returns `known` itself if it still holds."""
    status = os.lstat(path)
    if not stat.S_ISDIR(status.st_mode):
        raise NotADirectoryError(path)
    if known and has_stamp(status, known.stamp):
        return known
    if (last := _remembered.get(path)) and has_stamp(status, last.stamp):
        return last
    stamp = stamp_of(status)
    folders, files = list[str](), list[str]()
    with os.scandir(path) as entries:
        for entry in entries:
            (folders if entry.is_dir(follow_symlinks=False) else files).append(entry.name)
    if len(_remembered) >= MAX_REMEMBERED_FOLDERS:
        _remembered.clear()
    mode = stat.S_IMODE(status.st_mode)
    listing = _remembered[path] = Listing(stamp, mode, "/".join(folders), "/".join(files))
    return listing


def files_only_in(these: Mapping[str, Listing], others: Mapping[str, Listing]) -> list[str]:
    """Lists the files that `others` lack. Both are by folder, which is "" or ends in "/"."""
    found = []
    for folder, listing in these.items():
        other = others[folder].files if folder in others else ""
        if listing.files != other:
            names = set(names_in(listing.files)).difference(names_in(other), [".git"])
            found += [folder + name for name in names]
    return found


def folder_identity(folder: str) -> str | None:
    """Returns a text that tells a folder from another that has taken its name.

    It outlasts a rename, a restart and any change to the content. None says there is no folder.
    """
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        # A command may have taken the right to read it away, and undo can bring that back.
        return ""
    try:
        generation = b""
        if sys.platform == "linux":
            with suppress(OSError):
                generation = fcntl.ioctl(descriptor, _GET_GENERATION, bytes(8))
        return f"{os.fstat(descriptor).st_ino}:{generation.hex()}"
    finally:
        os.close(descriptor)
