"""A private clone of a cache, at a bounded cost, for a sandbox that has no overlays.

Folders are made anew, so a tool can add to them. What a tool rewrites is copied. What never
changes is a symbolic link to the original, which stays read-only, and so is whatever the budget
does not reach. Nothing is a hard link, through which the original could be changed.
"""

import os
import re
import shutil
import stat
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from treadle.jobs.sandbox.caches import CacheKind
from treadle.util.untrusted import UntrustedFolder

# How many files are linked of the wheels that the project does not name.
MAX_SPARE_ENTRIES = 10_000
# About what a wheel's RECORD has for each file.
RECORD_BYTES = 100


class Budget(NamedTuple):
    entries: int
    bytes: int


class Mirror:
    """Clones `source`, which commands see at `original`. What is `apart` is never copied."""

    def __init__(
        self, source: Path, clone: Path, original: Path, kind: CacheKind, apart: Collection[Path]
    ) -> None:
        self._source, self._clone, self._original = source, clone, original
        # Commands write the clone, and this runs outside the sandbox.
        self._open = UntrustedFolder(clone).entered
        self._settled = re.compile(kind.settled)
        self._is_wheel = re.compile(kind.wheels).fullmatch
        inner = [path.relative_to(source) for path in apart if source in path.parents]
        self._apart = set(map(str, inner))
        self._opened = {"", *(str(parent) for path in inner for parent in path.parents)}

    def update(self, budget: Budget, requirements: str = "") -> None:
        """Adds what the clone lacks, nearest first, and keeps what commands have put there.

        The wheels that `requirements` names come before the others.
        """
        self._entries, self._bytes = budget
        self._clone.mkdir(mode=0o700, parents=True, exist_ok=True)
        folders, wheels = deque([""]), []
        while folders:
            with suppress(OSError):
                if self._is_wheel(folder := folders.popleft()):
                    wheels.append(folder)
                else:
                    folders += self._fill(folder)
        words = set(re.findall(r"\w+", requirements.lower().replace("-", "_")))
        versions = set(re.findall(r"/(\w+-[\w.+!]+)-", requirements.lower()))
        ranked = sorted((*_rank(self._source / each, versions, words), each) for each in wheels)
        for is_spare, _, files, wheel in ranked:
            if is_spare:
                self._entries = min(self._entries, MAX_SPARE_ENTRIES)
            if os.path.lexists(self._clone / wheel):
                self._entries -= files
            elif self._entries > 0:
                with suppress(OSError):
                    self._add_wheel(wheel)

    def _add_wheel(self, wheel: str) -> None:
        """Adds a wheel whole or not at all: uv downloads a missing one, and trusts any other."""
        above, name = os.path.split(wheel)
        draft = f"{above}/.{os.urandom(8).hex()}"
        for folder, _, files in os.walk(self._source / wheel):
            self._entries -= 1 + len(files)
            inner = folder.removeprefix(f"{self._source}/{wheel}")
            with self._open(os.path.dirname(draft + inner)) as parent:
                os.mkdir(os.path.basename(draft + inner), dir_fd=parent)
            with self._open(draft + inner) as here:
                for file in files:
                    self._link(f"{wheel}{inner}/{file}", here)
        with self._open(above) as here:
            os.rename(os.path.basename(draft), name, src_dir_fd=here, dst_dir_fd=here)

    def _fill(self, folder: str) -> list[str]:
        """Makes one folder, or a link in its place. Returns the folders in it."""
        limit = None if folder in self._opened else max(0, self._entries) + 1
        with os.scandir(self._source / folder) as listing:
            entries = list(islice(listing, limit))
        if folder:
            above, name = os.path.split(folder)
            with self._open(above) as parent:
                if len(entries) == limit:
                    self._link(folder, parent)
                    return []
                with suppress(OSError):
                    if os.readlink(name, dir_fd=parent) == f"{self._original}/{folder}":
                        os.unlink(name, dir_fd=parent)
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=parent)
        self._entries -= len(entries)
        inner = []
        with self._open(folder) as here:
            for entry in entries:
                path = os.path.join(folder, entry.name)
                with suppress(OSError):
                    if self._add(entry, path, here):
                        inner.append(path)
        return inner

    def _add(self, entry: os.DirEntry[str], path: str, here: int) -> bool:
        """Copies or links an entry. Returns True for a folder, which is left for its turn."""
        if path in self._apart:
            with suppress(FileNotFoundError):
                os.unlink(entry.name, dir_fd=here)
            # Where the clone is mounted over the source, a mount of its own goes here.
            if self._original == self._source:
                self._link(path, here)
        elif entry.is_symlink():
            os.symlink(os.readlink(entry), entry.name, dir_fd=here)
        elif self._settled.fullmatch(path) and path not in self._opened:
            self._link(path, here)
        elif entry.is_dir():
            return True
        elif entry.is_file() and entry.stat().st_size <= self._bytes:
            self._copy(entry, here)
        elif entry.is_file():
            self._link(path, here)
        return False

    def _link(self, path: str, here: int) -> None:
        target, name = f"{self._original}/{path}", os.path.basename(path)
        try:
            os.symlink(target, name, dir_fd=here)
        except FileExistsError:
            if _is_mount_point(os.lstat(name, dir_fd=here)):
                os.unlink(name, dir_fd=here)
                os.symlink(target, name, dir_fd=here)

    def _copy(self, entry: os.DirEntry[str], here: int) -> None:
        status, name = entry.stat(), entry.name
        self._bytes -= status.st_size
        with suppress(FileNotFoundError):
            own = os.lstat(name, dir_fd=here)
            # An empty file is a lock, which a command may hold.
            is_newer = own.st_mtime_ns >= status.st_mtime_ns and not _is_mount_point(own)
            if (is_newer or not status.st_size) and stat.S_ISREG(own.st_mode):
                return
        draft, mode = f".{os.urandom(8).hex()}", stat.S_IMODE(status.st_mode)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(entry, "rb") as old, open(os.open(draft, flags, mode, dir_fd=here), "wb") as new:
            shutil.copyfileobj(old, new)
            new.flush()
            os.utime(new.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
        os.rename(draft, name, src_dir_fd=here, dst_dir_fd=here)


def _is_mount_point(status: os.stat_result) -> bool:
    """Whether it is the empty file that bubblewrap leaves where a file was once hidden."""
    return stat.S_ISREG(status.st_mode) and not (status.st_size or status.st_mode & stat.S_IWUSR)


def _rank(wheel: Path, versions: set[str], words: set[str]) -> tuple[bool, bool, int]:
    """Orders wheels: locked versions, other versions of what is named, then the smallest."""
    with suppress(OSError):
        for info in wheel.glob("*.dist-info"):
            is_locked = (release := info.stem.lower()) in versions
            is_named = is_locked or release.partition("-")[0] in words
            return not is_named, not is_locked, (info / "RECORD").stat().st_size // RECORD_BYTES
    return True, True, 0
