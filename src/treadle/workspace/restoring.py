"""Puts files back from a store. Done again after a crash, it finishes what is left."""

import hashlib
import os
import stat
from collections.abc import Container, Mapping
from contextlib import suppress
from pathlib import Path

from treadle.workspace.changes import EXECUTABLE, LINK, PLAIN, Change, Entry, contents
from treadle.workspace.git import Blob
from treadle.workspace.snapshots import MAX_FILE_BYTES, Store, status_of

# One name, so that a second try uses up what a first one left.
DRAFT = ".treadle-restoring"
FILES_READ_TOGETHER = 32
UNREADABLE = Entry(Blob(PLAIN, ""), 0)


def conflicts(top: Path, changes: Mapping[str, Change]) -> set[str]:
    """The paths that cannot take their change without losing something."""
    edited = {path for path, change in changes.items() if on_disk(top, path) not in change}
    going = {path for path, change in changes.items() if not change.after} - edited
    arriving = (path for path, change in changes.items() if change.after)
    return edited | {path for path in arriving if obstructed(top, path, going)}


def on_disk(top: Path, path: str) -> Entry | None:
    if (status := status_of(top, path)) is None:
        return None
    if stat.S_ISLNK(status.st_mode):
        kind, mode, content = LINK, 0, os.readlink(bytes(top / path))
    elif status.st_size > MAX_FILE_BYTES or not os.access(top / path, os.R_OK):
        return UNREADABLE
    else:
        kind = EXECUTABLE if status.st_mode & stat.S_IXUSR else PLAIN
        mode, content = stat.S_IMODE(status.st_mode), (top / path).read_bytes()
    id = hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False)
    return Entry(Blob(kind, id.hexdigest()), mode)


def obstructed(top: Path, path: str, going: Container[str]) -> bool:
    """Whether something that stays is where the file, or a folder above it, has to be."""
    for above in reversed(Path(path).parents[:-1]):
        if not _is_folder(top / above):
            return os.path.lexists(top / above) and str(above) not in going
    if not _is_folder(top / path):
        return False
    inside = (each for each in (top / path).rglob("*") if not _is_folder(each))
    return any(str(each.relative_to(top)) not in going for each in inside)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def apply(store: Store, changes: Mapping[str, Change], modes: Mapping[str, int]) -> None:
    """`conflicts` must have found none. A folder that has to be made gets its mode in `modes`."""
    top = store.top
    for path in (path for path, change in changes.items() if not change.after):
        if status_of(top, path):
            (top / path).unlink()
        _remove_empty_folders(store, top / path)
    wanted = [(p, c.after) for p, c in changes.items() if c.after and on_disk(top, p) != c.after]
    for start in range(0, len(wanted), FILES_READ_TOGETHER):
        batch = wanted[start : start + FILES_READ_TOGETHER]
        found = contents(store, [entry.blob.id for _, entry in batch])
        for (path, entry), content in zip(batch, found, strict=True):
            _make_room(top, path, modes)
            _put(top / path, entry, content)


def _remove_empty_folders(store: Store, path: Path) -> None:
    for folder in path.parents:
        if folder == store.folder or folder.resolve() != folder:
            return
        with suppress(OSError):
            folder.rmdir()


def _make_room(top: Path, path: str, modes: Mapping[str, int]) -> None:
    for above in reversed(Path(path).parents[:-1]):
        if not _is_folder(top / above):
            (top / above).mkdir()
            if mode := modes.get(f"{above}/"):
                (top / above).chmod(mode | stat.S_IRWXU)
    if _is_folder(top / path):
        for folder, _, _ in os.walk(top / path, topdown=False):
            os.rmdir(folder)


def _put(path: Path, entry: Entry, content: bytes) -> None:
    draft = path.with_name(DRAFT)
    draft.unlink(missing_ok=True)
    if entry.blob.mode == LINK:
        os.symlink(content, draft)
    else:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(file.fileno(), entry.mode)
            os.fsync(file.fileno())
    draft.replace(path)
