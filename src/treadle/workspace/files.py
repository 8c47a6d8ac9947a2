"""Resolves paths, reads files, and saves one so that neither a crash nor a full disk loses it.

Every path but the one given to `resolve` is already resolved.

New content is written beside the file, synced and renamed over it. Where a rename would change
more than the content (other hard links, an owner that we cannot give, a mount), the file is
overwritten in place, with a backup beside it meanwhile. Both scratch names derive from the
caller's key, so whoever recovers from a crash can find them.
"""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from treadle.core.errors import ToolError
from treadle.util.files import PRIVATE, digest, real_path

# A larger file is never held in memory: it can be read in parts, and not changed.
MAX_FILE_BYTES = 16_000_000
# The owner cannot be given (EINVAL in a user namespace), or the file is a mount point (EBUSY).
IRREPLACEABLE = (errno.EACCES, errno.EPERM, errno.EINVAL, errno.EBUSY)


def resolve(cwd: Path, path: str) -> str:
    """Makes a path absolute, with `~` expanded and links followed. It need not exist."""
    try:
        resolved = _real(os.path.join(cwd, os.path.expanduser(path)))
        resolved.encode()
    except ValueError:
        raise ToolError(f"The path {path!r} has a NUL or leads to a name not in UTF-8.") from None
    return resolved


def _real(path: str) -> str:
    try:
        return real_path(path, strict=True)
    except OSError:
        resolved = os.path.realpath(path)
    # After a link that loops `realpath` follows no others, and `..` can then take the loop away.
    if os.path.realpath(resolved) != resolved:
        raise ToolError(f"{path} leads through a looping link. Name the file by another path.")
    return resolved


@contextmanager
def explained(verb: str, path: str) -> Iterator[None]:
    """Turns the system's refusal into an error that the model can act on."""
    try:
        yield
    except OSError as error:
        raise ToolError(f"Cannot {verb} {path}: {error.strerror}.") from None


def inspect(path: str) -> os.stat_result:
    """Returns a regular file's status. Anything else is refused unopened, as opening can block."""
    status = os.lstat(path)
    if stat.S_ISDIR(status.st_mode):
        raise ToolError(f"{path} is a directory. List it with ls, or name a file in it.")
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{path} is a pipe, socket, device or looping link, not a regular file.")
    return status


def opener(path: str, flags: int) -> int:
    """Opens a file for `open`, without following a link or waiting at a pipe."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666)


def contents(path: str) -> bytes:
    with open(path, "rb", buffering=0, opener=opener) as file:
        return file.readall()


def load(path: str) -> bytes | None:
    """Reads the whole of a file that is to be changed. Returns None if there is none."""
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


def version(data: bytes | None) -> str | None:
    """Returns a file's hash as a `FileChange` has it."""
    return None if data is None else digest(data)


def check_writable(path: str) -> None:
    """Refuses a read-only file. A rename and root ignore its mode, but the user means it."""
    if not (os.stat(path).st_mode & 0o222 and os.access(path, os.W_OK)):
        raise ToolError(f"{path} is read-only.")


def save(path: str, data: bytes | None, key: str, like: str | None = None) -> None:
    """Gives the file this content, or deletes it for None. A new file takes after `like`."""
    target = Path(path)
    if data is None:
        target.unlink()
    elif not target.exists():
        _make_folder(target.parent)
        _replace(target, data, key, like=Path(like) if like else None)
    elif target.stat().st_nlink > 1:
        _overwrite(target, data, key)
    else:
        try:
            _replace(target, data, key, like=target)
        except OSError as error:
            if error.errno not in IRREPLACEABLE:
                raise
            _overwrite(target, data, key)
    sync_folder(target.parent)


def remove_scratch(path: str, key: str, *, intact: bool) -> Path | None:
    """Removes what an interrupted `save` left. Returns the backup, if the file may need it."""
    target = Path(path)
    backup = _scratch(target, key, "old")
    with suppress(OSError):
        _scratch(target, key, "new").unlink(missing_ok=True)
        if intact:
            backup.unlink(missing_ok=True)
    return backup if os.path.exists(backup) else None


def sync_folder(folder: Path) -> None:
    # Some file systems cannot sync a folder, and by now the change has landed.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _scratch(target: Path, key: str, suffix: str) -> Path:
    # Hashed, so that it is short enough however long the target's own name is.
    name = digest(f"{key}/{target.name}".encode())
    return target.with_name(f".treadle-{name}.{suffix}")


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def _create_synced(path: Path, data: bytes, mode: int, like: Path | None = None) -> None:
    """Writes and syncs a new file, with the owner, mode and extended attributes of `like`."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        _write_all(descriptor, data)
        if like:
            status = like.stat()
            os.fchown(descriptor, status.st_uid, status.st_gid)
            shutil.copystat(like, path)
            os.utime(path)
        os.fsync(descriptor)
    except OSError:
        path.unlink()
        raise
    finally:
        os.close(descriptor)


def _replace(target: Path, data: bytes, key: str, *, like: Path | None) -> None:
    staged = _scratch(target, key, "new")
    _create_synced(staged, data, PRIVATE if like else 0o666, like)
    try:
        staged.replace(target)
    except OSError:
        staged.unlink()
        raise


def _overwrite(target: Path, data: bytes, key: str) -> None:
    old = contents(str(target))
    backup = _scratch(target, key, "old")
    descriptor = opener(str(target), os.O_WRONLY)
    try:
        _create_synced(backup, old, PRIVATE)
        sync_folder(target.parent)
        try:
            _fill(descriptor, data)
        except OSError as error:
            _restore(descriptor, old, backup, error)
            raise
        backup.unlink()
    finally:
        os.close(descriptor)


def _restore(descriptor: int, old: bytes, backup: Path, cause: OSError) -> None:
    try:
        _fill(descriptor, old)
    except OSError:
        raise ToolError(
            f"The write failed half way: {cause.strerror}. The earlier content is in {backup}."
        ) from None
    backup.unlink()


def _fill(descriptor: int, data: bytes) -> None:
    _write_all(descriptor, data)
    os.ftruncate(descriptor, len(data))
    os.fsync(descriptor)


def _write_all(descriptor: int, data: bytes) -> None:
    offset = 0
    while offset < len(data):
        offset += os.pwrite(descriptor, memoryview(data)[offset:], offset)


def save_for_user(path: str, data: bytes | None) -> None:
    """Writes or deletes a file at the user's own wish, with the checks that a tool makes."""
    with explained("write", path):
        if os.path.lexists(path):
            inspect(path)
            check_writable(path)
        save(path, data, os.urandom(8).hex())
