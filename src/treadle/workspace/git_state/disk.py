"""Reads and writes git folders and the archive: whole files, under git's locks, by no link."""

import fcntl
import json
import os
import re
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec

from treadle.util import files
from treadle.util.files import list_folder
from treadle.util.untrusted import open_regular
from treadle.workspace.git import CHUNK_BYTES, GitError

T = TypeVar("T")

# Git passes over a ref whose name ends like this.
DRAFT = "treadle-draft.lock"
# Linux's request for a copy that shares its blocks until one of the two is written.
FICLONE = 0x40049409
# The names that git writes. Other programs keep data of any size in a git folder too.
GITS_OWN = re.compile(r"[^/]+|(refs|logs|reftable|worktrees|info|rebase-\w+|sequencer)/.*")
# Without these, git does not take a folder for a repository, even if they are empty.
NEEDED_FOLDERS = ("objects", "refs")
# Our locks are links to this, so that one that a crash left can be told from git's.
OUR_LOCK = "held-by-treadle-undo"
LOCK_SECONDS, RETRY_SECONDS = 2.0, 0.05


def replacing(
    path: Path, mode: int = 0o600, *, sync: bool = True
) -> AbstractContextManager[BinaryIO]:
    """Replaces a file in a folder in which only the holder of a lock makes drafts."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return files.replacing(path, mode, sync=sync, draft_name=DRAFT)


def write(path: Path, content: bytes, mode: int = 0o600, *, sync: bool = True) -> None:
    with replacing(path, mode, sync=sync) as file:
        file.write(content)


def copy(source: str | Path, path: Path, mode: int = 0o400, *, sync: bool = True) -> None:
    with open_regular(source) as original, replacing(path, mode, sync=sync) as file:
        if sys.platform == "linux":
            with suppress(OSError):
                fcntl.ioctl(file, FICLONE, original.fileno())
                return
        shutil.copyfileobj(original, file, CHUNK_BYTES)


def is_file(path: Path, status: os.stat_result) -> bool:
    """Whether the path is a name of that very file."""
    with suppress(OSError):
        return os.path.samestat(path.lstat(), status)
    return False


def are_equal(one: str | Path, other: str | Path) -> bool:
    with suppress(OSError), open_regular(one) as first, open_regular(other) as second:
        while (chunk := first.read(CHUNK_BYTES)) == second.read(CHUNK_BYTES):
            if not chunk:
                return True
    return False


def to_json(value: Any) -> bytes:
    """Encodes it as JSON. Unlike msgspec's own, this can hold a name that is not UTF-8."""
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()


def from_json(content: bytes, kind: type[T]) -> T:
    """Decodes JSON. Raises `ValueError` if it is not of that kind."""
    try:
        return msgspec.convert(json.loads(content), kind)
    except msgspec.ValidationError as error:
        raise ValueError(error) from None


def make_way(folder: str, name: str) -> Path:
    """Makes the folders above a path, removes empty ones at it, and returns it."""
    path = Path(folder, name)
    if (real := os.path.realpath(path.parent)) != str(path.parent):
        raise GitError(f"{path.parent} now leads to {real}", "Remove the link, and undo again.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.is_symlink() and name not in NEEDED_FOLDERS:
        for inner, _, _ in os.walk(path, topdown=False):
            os.rmdir(inner)
    return path


def write_in(folder: str, name: str, content: bytes) -> None:
    write(make_way(folder, name), content, 0o666)


def remove_in(folder: str, name: str) -> None:
    """Removes a file and the folders that this empties, as an empty `rebase-merge` is a rebase."""
    path = Path(folder, name)
    if path.parent != path.parent.resolve():
        return
    with suppress(FileNotFoundError, NotADirectoryError):
        if not stat.S_ISDIR(path.lstat().st_mode):
            path.unlink()
    with suppress(OSError):
        for above in Path(name).parents[:-1]:
            if str(above) not in NEEDED_FOLDERS:
                Path(folder, above).rmdir()


def restore_access(folder: str, name: str = "") -> None:
    """Gives the owner back the access to a git folder that `chmod` took away."""
    with suppress(OSError):
        mode = os.lstat(path := os.path.join(folder, name) if name else folder).st_mode
        needed = stat.S_IRUSR | (stat.S_IWUSR if GITS_OWN.fullmatch(name) else 0)
        needed = stat.S_IRWXU if stat.S_ISDIR(mode) else needed
        if mode & needed != needed and not stat.S_ISLNK(mode):
            os.chmod(path, stat.S_IMODE(mode) | needed)
        for entry in list_folder(path) if stat.S_ISDIR(mode) else ():
            restore_access(folder, os.path.join(name, entry.name))


@contextmanager
def git_lock(folder: str, name: str) -> Iterator[None]:
    """Keeps git from changing that file meanwhile."""
    lock, deadline = make_way(folder, f"{name}.lock"), time.monotonic() + LOCK_SECONDS
    while not _take(lock):
        if time.monotonic() > deadline:
            hint = "Let that git finish, or remove the file if none is running, and undo again."
            raise GitError(f"another git holds {lock}", hint)
        time.sleep(RETRY_SECONDS)
    try:
        yield
    finally:
        remove_in(folder, f"{name}.lock")


def _take(lock: Path) -> bool:
    try:
        lock.symlink_to(OUR_LOCK)
    except FileExistsError:
        return is_our_lock(lock)
    except PermissionError:
        # This file system has no links.
        lock.touch(exist_ok=False)
    return True


def is_our_lock(path: Path) -> bool:
    with suppress(OSError):
        return os.readlink(path) == OUR_LOCK
    return False
