"""Finding and reading files. Every path but the one given to `resolve` is already resolved."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from treadle.core.errors import ToolError

# A larger file is never held in memory: it can be read in parts, and not changed.
MAX_FILE_BYTES = 16_000_000


def resolve(cwd: Path, path: str) -> str:
    """The absolute path, with `~` expanded and links followed. It need not exist."""
    try:
        resolved = os.path.realpath(os.path.join(cwd, os.path.expanduser(path)))
        resolved.encode()
    except ValueError:
        raise ToolError(f"The path {path!r} has a NUL or leads to a name not in UTF-8.") from None
    return resolved


@contextmanager
def explained(verb: str, path: str) -> Iterator[None]:
    """Turns the system's refusal into an error that the model can act on."""
    try:
        yield
    except OSError as error:
        raise ToolError(f"Cannot {verb} {path}: {error.strerror}.") from None


def inspect(path: str) -> os.stat_result:
    """The status of a regular file. Anything else is refused unopened, since opening can block."""
    status = os.lstat(path)
    if stat.S_ISDIR(status.st_mode):
        raise ToolError(f"{path} is a directory. List it with ls, or name a file in it.")
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{path} is a pipe, socket, device or looping link, not a regular file.")
    return status


def opener(path: str, flags: int) -> int:
    """For `open`: a link or pipe that just took the file's place is not followed or awaited."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666)


def contents(path: str) -> bytes:
    with open(path, "rb", buffering=0, opener=opener) as file:
        return file.readall()


def load(path: str) -> bytes | None:
    """The whole of a file that is to be changed, or None if there is none."""
    try:
        status = inspect(path)
    except FileNotFoundError:
        return None
    check_size(path, status.st_size)
    return contents(path)


def check_size(path: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ToolError(
            f"{path}: {size:,} bytes is over the file tools' limit of {MAX_FILE_BYTES:,}. Use bash."
        )


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def version(data: bytes | None) -> str | None:
    """A file's hash as a `FileChange` has it."""
    return None if data is None else digest(data)
