"""Writes a file whole or not at all, removes a folder whatever its modes are, and the like."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from stat import S_ISLNK
from typing import BinaryIO

PRIVATE = 0o600
# With less than this free, a disk counts as full.
MIN_FREE_BYTES = 1 << 20
PATHS_PER_COMMAND = 1500
# `Resolver` recurses once for each folder of a path.
MAX_SHARED_DEPTH = 50


@contextmanager
def replacing(
    path: Path, mode: int = 0o666, *, sync: bool = True, draft_name: str = ""
) -> Iterator[BinaryIO]:
    """Yields a new file, the draft, which takes the path's place if the block ends well.

    Whatever crashes, and whoever else writes it, the path never holds a mixture. Without `sync`,
    that holds for a killed process but not for a power cut. A sole writer can give a `draft_name`,
    so that its next write clears away the draft that a crash has left.
    """
    # Git passes over a ref whose name ends like this.
    draft = path.with_name(draft_name or f".draft-{os.urandom(8).hex()}.lock")
    draft.unlink(missing_ok=True)
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            if sync:
                os.fsync(file.fileno())
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def write_whole(path: Path, content: str | bytes, mode: int = 0o666, *, sync: bool = True) -> None:
    """Replaces the file, or makes it, and the folder that it is directly in."""
    path.parent.mkdir(exist_ok=True)
    with replacing(path, mode, sync=sync) as file:
        file.write(os.fsencode(content))


def replace_file(path: Path, content: bytes, check: Callable[[Path], object] | None = None) -> None:
    """Replaces a file of the user's. A link and a mode stay, and a new file is private.

    `check` is given the draft, and may refuse it by raising.
    """
    path = path.resolve()
    with replacing(path, PRIVATE) as file:
        file.write(content)
        file.flush()
        if check:
            check(Path(file.name))
        if path.exists():
            shutil.copymode(path, file.name)


def is_unlinked(path: Path) -> bool:
    """Whether no link lies on the way to an absolute path, which may be one itself."""
    return os.path.realpath(path.parent) == str(path.parent)


def real_path(path: str, *, strict: bool = False) -> str:
    """Resolves as `os.path.realpath` does, in half the time if there is no link or `..`."""
    plain, names = "", path.split("/")
    if path.startswith("/") and ".." not in names:
        with suppress(OSError):
            for name in names:
                if name not in ("", ".") and S_ISLNK(os.lstat(plain := f"{plain}/{name}").st_mode):
                    break
            else:
                return plain or "/"
    return os.path.realpath(path, strict=strict)


class Resolver:
    """Resolves many paths as `os.path.realpath` does, and looks at each folder only once.

    It remembers what it has seen, so make one for a single piece of work and do not keep it.
    """

    def __init__(self) -> None:
        self._known: dict[str, str] = {}

    def one(self, path: Path | str) -> Path:
        return _path_of(self._real(str(path)))

    def all(self, paths: Iterable[Path | str]) -> tuple[Path, ...]:
        """Resolves the paths in order, and leaves out repeats."""
        return tuple(map(_path_of, dict.fromkeys(self._real(str(path)) for path in paths)))

    def _real(self, path: str) -> str:
        if path not in self._known:
            folder, _, name = path.rpartition("/")
            is_plain = folder and name not in ("", ".", "..") and path.count("/") < MAX_SHARED_DEPTH
            real = f"{self._real(folder).rstrip('/')}/{name}" if is_plain else ""
            if not real or os.path.islink(real):
                real = os.path.realpath(path)
            self._known[path] = real
        return self._known[path]


@lru_cache(1024)
def _path_of(text: str) -> Path:
    """A `Path` is slow to make, and keeps its text and its hash once it has worked them out."""
    return Path(text)


def remove_trees(*paths: Path) -> None:
    """Removes files, links and folders, also read-only ones such as Go's modules.

    What cannot be removed stays, with no error. The work is `rm`'s, since a thread that deleted
    many files would wait for the interpreter's lock after each.
    """
    present = [path for path in paths if os.path.lexists(path)]
    for start in range(0, len(present), PATHS_PER_COMMAND):
        batch = present[start : start + PATHS_PER_COMMAND]
        command = ["rm", "-rf", "--", *map(str, batch)]
        if subprocess.run(command, capture_output=True).returncode:
            for path in batch:
                _open_folders(path)
            subprocess.run(command, capture_output=True)


def _open_folders(top: Path) -> None:
    """Lets the owner empty each folder. A file keeps its mode, which its hard links share."""
    left = [top]
    while left:
        with suppress(OSError):
            if is_folder(path := left.pop()):
                path.chmod(0o700)
                left += path.iterdir()


def digest(data: bytes | str | Path, digits: int = 32) -> str:
    """A short hash, which names stored files. A path counts by its text, not by its content."""
    return hashlib.sha256(os.fsencode(data)).hexdigest()[:digits]


def is_folder(path: Path) -> bool:
    """Whether it is a folder itself, and no link to one."""
    return path.is_dir() and not path.is_symlink()


def list_folder(folder: str | Path) -> list[os.DirEntry[str]]:
    """Lists a folder. One that is missing or cannot be read is empty."""
    try:
        with os.scandir(folder) as found:
            return list(found)
    except OSError:
        return []


def under(path: Path, folders: tuple[Path, ...]) -> bool:
    """Whether the path is one of the folders, or lies in one."""
    # As text, since each command asks this hundreds of times and `is_relative_to` is slow.
    return f"{path}/".startswith(tuple([f"{folder}/".replace("//", "/") for folder in folders]))
