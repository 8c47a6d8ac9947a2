"""Changing one file so that neither a crash nor a full disk loses its content.

The new content is written beside the file, synced and renamed over it. Where a rename would change
more than the content (other hard links, an owner that we cannot give, a mount), the file is
overwritten in place, with a backup beside it meanwhile. Both scratch names derive from the
caller's key, so whoever recovers from a crash can find them.
"""

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path

from treadle.core.errors import ToolError
from treadle.workspace import files

PRIVATE = 0o600
# The owner cannot be given (EINVAL in a user namespace), or the file is a mount point (EBUSY).
IRREPLACEABLE = (errno.EACCES, errno.EPERM, errno.EINVAL, errno.EBUSY)


def check_writable(path: str) -> None:
    """A rename ignores the file's mode, and so does root, but the mode says what the user wants."""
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


def tidy(path: str, key: str, *, intact: bool) -> Path | None:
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
    name = files.digest(f"{key}/{target.name}".encode())
    return target.with_name(f".treadle-{name}.{suffix}")


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def _create(path: Path, data: bytes, mode: int, like: Path | None = None) -> None:
    """Writes and syncs a new file, with the owner, mode and extended attributes of `like`."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        _write(descriptor, data)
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
    _create(staged, data, PRIVATE if like else 0o666, like)
    try:
        staged.replace(target)
    except OSError:
        staged.unlink()
        raise


def _overwrite(target: Path, data: bytes, key: str) -> None:
    old = files.contents(str(target))
    backup = _scratch(target, key, "old")
    descriptor = files.opener(str(target), os.O_WRONLY)
    try:
        _create(backup, old, PRIVATE)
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
    _write(descriptor, data)
    os.ftruncate(descriptor, len(data))
    os.fsync(descriptor)


def _write(descriptor: int, data: bytes) -> None:
    offset = 0
    while offset < len(data):
        offset += os.pwrite(descriptor, memoryview(data)[offset:], offset)
