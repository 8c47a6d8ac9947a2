"""Writing in a git folder: under git's own locks, and through no link that a command left."""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from treadle.workspace.git import GitError
from treadle.workspace.history import disk
from treadle.workspace.history.scanning import NEEDED_FOLDERS, is_gits_own

# Our locks are links to this, so that one that a crash left can be told from git's.
OUR_LOCK = "held-by-treadle-undo"
LOCK_SECONDS, RETRY_SECONDS = 2.0, 0.05


def make_way(folder: str, name: str) -> Path:
    """The path, with the folders above it made, and no empty folders in its place."""
    path = Path(folder, name)
    if (real := os.path.realpath(path.parent)) != str(path.parent):
        raise GitError(f"{path.parent} now leads to {real}", "Remove the link, and undo again.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.is_symlink() and name not in NEEDED_FOLDERS:
        for inner, _, _ in os.walk(path, topdown=False):
            os.rmdir(inner)
    return path


def write(folder: str, name: str, content: bytes) -> None:
    disk.write(make_way(folder, name), content, 0o666)


def remove(folder: str, name: str) -> None:
    """Also the folders that this empties: an empty `rebase-merge` is a rebase under way."""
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


def reopen(folder: str, name: str = "") -> None:
    """Gives the owner back the access to a git folder that `chmod` took away."""
    with suppress(OSError):
        mode = os.lstat(path := os.path.join(folder, name) if name else folder).st_mode
        needed = stat.S_IRUSR | (stat.S_IWUSR if is_gits_own(name) else 0)
        needed = stat.S_IRWXU if stat.S_ISDIR(mode) else needed
        if mode & needed != needed and not stat.S_ISLNK(mode):
            os.chmod(path, stat.S_IMODE(mode) | needed)
        for entry in disk.entries(path) if stat.S_ISDIR(mode) else ():
            reopen(folder, os.path.join(name, entry.name))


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
        remove(folder, f"{name}.lock")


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
