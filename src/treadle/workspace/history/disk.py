"""Reading files that a command may be changing, and writing files whole or not at all."""

import fcntl
import json
import os
import shutil
import stat
import sys
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec

from treadle.util import files

T = TypeVar("T")

# Git passes over a ref whose name ends like this.
DRAFT = "treadle-draft.lock"
# Linux's request for a copy that shares its blocks until one of the two is written.
FICLONE = 0x40049409
CHUNK_BYTES = 1 << 20
READING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def opened(path: str | Path) -> BinaryIO:
    """Follows no link, and does not wait at a pipe."""
    file = open(os.open(path, READING), "rb", buffering=0)  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise FileNotFoundError(path)
    return file


def read(path: str | Path) -> bytes:
    with opened(path) as file:
        return file.read()


def size_of(path: str | Path) -> int | None:
    try:
        return os.lstat(path).st_size
    except OSError:
        return None


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return list(found)
    except OSError:
        return []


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
    with opened(source) as original, replacing(path, mode, sync=sync) as file:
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
    with suppress(OSError), opened(one) as first, opened(other) as second:
        while (chunk := first.read(CHUNK_BYTES)) == second.read(CHUNK_BYTES):
            if not chunk:
                return True
    return False


def to_json(value: Any) -> bytes:
    """Unlike msgspec's own JSON, this can hold a name that is not UTF-8."""
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()


def from_json(content: bytes, kind: type[T]) -> T:
    """Raises `ValueError` if it is not of that kind."""
    try:
        return msgspec.convert(json.loads(content), kind)
    except msgspec.ValidationError as error:
        raise ValueError(error) from None
