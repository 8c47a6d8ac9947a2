"""Puts files back from a store, and takes some changes out of a file that has had others too.

Done again after a crash, it finishes what is left.
"""

import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeVar

from treadle.util.files import PRIVATE, is_folder, replacing
from treadle.workspace.git import FOLDER, LINK, Blob
from treadle.workspace.snapshots import large_files
from treadle.workspace.snapshots.changes import EMPTY_FOLDER, PathChange, PathVersion, read_blobs
from treadle.workspace.snapshots.large_files import fingerprint, inode_in, set_aside_at
from treadle.workspace.snapshots.limits import MAX_COPIED_FILE_BYTES
from treadle.workspace.snapshots.store import SnapshotStore, folders_above, kind_of, status_of

# One name, so that a second try uses up what a first one left.
DRAFT = ".treadle-restoring"
FILES_READ_TOGETHER = 32
# `git merge-file` exits with the number of conflicts, or with 255 for a binary file.
ANY_STATUS = range(256)
CONFLICT: Literal["conflict"] = "conflict"
T = TypeVar("T")


def conflicts(top: Path, changes: Mapping[str, PathChange]) -> set[str]:
    """Finds the paths that cannot take their change without losing something."""
    edited = {
        path
        for path, change in changes.items()
        if not any(each and each.blob == EMPTY_FOLDER for each in change)
        and not any(is_on_disk(top, path, each) for each in change)
    }
    going = {path for path, change in changes.items() if not change.after} - edited
    arriving = (path for path, change in changes.items() if change.after)
    return edited | {path for path in arriving if obstructed(top, path, going)}


def is_on_disk(top: Path, path: str, entry: PathVersion | None) -> bool:
    if path.endswith("/"):
        if not is_folder(top / path) or (top / path).resolve() != top / path:
            return entry is None
        return entry is not None and (entry.kept or fingerprint(top / path) == entry.blob.id)
    status = status_of(top, path)
    if not (status and entry):
        return not (status or entry)
    return (on_disk(top, path) if entry.kept else _uncopied(top / path, status)) == entry


def on_disk(top: Path, path: str) -> PathVersion | None:
    if path.endswith("/") and is_folder(top / path):
        is_empty = not os.listdir(top / path)
        return PathVersion(EMPTY_FOLDER if is_empty else Blob(FOLDER, fingerprint(top / path)), 0)
    if (status := status_of(top, path)) is None:
        return None
    if stat.S_ISLNK(status.st_mode):
        target = os.readlink(bytes(top / path))
        id = hashlib.sha1(b"blob %d\0%b" % (len(target), target), usedforsecurity=False)
        return PathVersion(Blob(LINK, id.hexdigest()), 0)
    if status.st_size > MAX_COPIED_FILE_BYTES or not os.access(top / path, os.R_OK):
        return _uncopied(top / path, status)
    blob = Blob(kind_of(status), large_files.id_of(top / path))
    return PathVersion(blob, stat.S_IMODE(status.st_mode))


def _uncopied(path: Path, status: os.stat_result) -> PathVersion:
    return PathVersion(Blob(kind_of(status), fingerprint(path)), stat.S_IMODE(status.st_mode))


def obstructed(top: Path, path: str, going: Container[str]) -> bool:
    """Whether something that stays is where the file, or a folder above it, has to be."""
    for above in folders_above(f"{path}." if path.endswith("/") else path):
        if not is_folder(top / above):
            return os.path.lexists(top / above) and above[:-1] not in going
    if path.endswith("/") or not is_folder(top / path):
        return False
    inside = (str(x.relative_to(top)) for x in (top / path).rglob("*") if not is_folder(x))
    return any(all(each not in going for each in (x, *folders_above(x))) for x in inside)


def unrestorable(store: SnapshotStore, changes: Mapping[str, PathChange]) -> set[str]:
    """Finds the paths that `apply` leaves alone, since it has no copy of what they should become.

    That includes what may be all that is left of such a thing: it was moved, and then changed.
    """
    uncopied = {
        path: c.before.blob.id for path, c in changes.items() if c.before and not c.before.kept
    }
    lost = {
        path: inode_in(after.blob.id)
        for path, (_, after) in changes.items()
        if after
        and not after.kept
        and after.blob.id not in uncopied.values()
        and not os.path.lexists(set_aside_at(store, after.blob.id))
        and not is_on_disk(store.top, path, after)
    }
    return {*lost, *(path for path, id in uncopied.items() if inode_in(id) in lost.values())}


def apply(
    store: SnapshotStore, changes: Mapping[str, PathChange], modes: Mapping[str, int]
) -> None:
    """Makes changes that have no `conflicts`. A folder that it makes gets its mode in `modes`."""
    top, left_alone = store.top, unrestorable(store, changes)
    changes = {path: change for path, change in changes.items() if path not in left_alone}
    whole = _clear(store, changes)
    wanted = [
        (path, after)
        for path, (_, after) in changes.items()
        if after and whole.isdisjoint(folders_above(path)) and not is_on_disk(top, path, after)
    ]
    for start in range(0, len(wanted), FILES_READ_TOGETHER):
        batch = wanted[start : start + FILES_READ_TOGETHER]
        ids = [entry.blob.id for _, entry in batch if not entry.large and entry.blob.mode != FOLDER]
        found = dict(zip(ids, read_blobs(store, ids), strict=True))
        for path, entry in batch:
            _make_way(top, f"{path}." if entry.blob == EMPTY_FOLDER else path, modes)
            if not entry.kept:
                shutil.move(set_aside_at(store, entry.blob.id), top / path)
            elif entry.large:
                chunks = large_files.chunks_of(store, entry.blob.id)
                _put(top / path, entry, map(Path.read_bytes, chunks))
            elif entry.blob != EMPTY_FOLDER:
                _put(top / path, entry, [found[entry.blob.id]])


def _clear(store: SnapshotStore, changes: Mapping[str, PathChange]) -> set[str]:
    """Removes what has to go, and returns the folders that went whole."""
    top, whole = store.top, set()
    staying = {top / c.before.within for c in changes.values() if c.before and c.before.within}
    staying -= {top / path for path, change in changes.items() if not change.after}
    for path, (before, after) in changes.items():
        if before and not before.kept:
            whole.update([] if after else [path])
            if is_on_disk(top, path, before):
                large_files.set_aside(store, top / path, before.blob.id)
    for path in (path for path, change in changes.items() if not change.after):
        if status_of(top, path):
            (top / path).unlink()
        first = top / path if path.endswith("/") else (top / path).parent
        for folder in (first, *first.parents):
            if folder == store.folder or folder in staying or folder.resolve() != folder:
                break
            with suppress(OSError):
                folder.rmdir()
    return whole


def _make_way(top: Path, path: str, modes: Mapping[str, int]) -> None:
    for above in folders_above(path):
        if not is_folder(top / above):
            (top / above).mkdir()
            if mode := modes.get(above):
                (top / above).chmod(mode | stat.S_IRWXU)
    if not path.endswith("/.") and is_folder(top / path):
        for folder, _, _ in os.walk(top / path, topdown=False):
            os.rmdir(folder)


def _put(path: Path, entry: PathVersion, content: Iterable[bytes]) -> None:
    if entry.blob.mode == LINK:
        draft = path.with_name(DRAFT)
        draft.unlink(missing_ok=True)
        os.symlink(b"".join(content), draft)
        draft.replace(path)
    else:
        with replacing(path, PRIVATE, draft_name=DRAFT) as file:
            file.writelines(content)
            file.flush()
            os.fchmod(file.fileno(), entry.mode)


def join_consecutive(changes: Iterable[tuple[T, T]]) -> list[tuple[T, T]]:
    """Joins each change to the one before it, unless something else came between them."""
    found: list[tuple[T, T]] = []
    for before, after in changes:
        start = found.pop()[0] if found and found[-1][1] == before else before
        if start != after:
            found.append((start, after))
    return found


def revert_changes(
    store: SnapshotStore, now: PathVersion | None, changes: Sequence[PathChange]
) -> PathVersion | Literal["conflict"] | None:
    """Works out the file without these changes, which are in the order they were made."""
    for before, after in reversed(join_consecutive(changes)):
        if now in (before, after):
            now = before
        elif not (now and before and after and (now := _merged(store, now, after, before))):
            return CONFLICT
    return now


def _merged(
    store: SnapshotStore, now: PathVersion, base: PathVersion, wanted: PathVersion
) -> PathVersion | None:
    sides = (now, base, wanted)
    if any(side.blob.mode in (LINK, FOLDER) or side.large or not side.kept for side in sides):
        return None
    modes = _pick(*((side.blob.mode, side.mode) for side in sides))
    ids = [side.blob.id for side in sides]
    if not (modes and (id := _pick(*ids) or _merged_text(store, ids))):
        return None
    return PathVersion(Blob(modes[0], id), modes[1], any(side.private for side in sides))


def _pick(now: T, base: T, wanted: T) -> T | None:
    return wanted if now in (base, wanted) else now if base == wanted else None


def _merged_text(store: SnapshotStore, ids: Sequence[str]) -> str | None:
    try:
        texts = read_blobs(store, ids)
    except OSError:
        # The file has grown too large for a tree, or has just changed again.
        return None
    with tempfile.TemporaryDirectory(dir=store.path) as scratch:
        paths = [os.path.join(scratch, name) for name in ("now", "base", "wanted")]
        for path, text in zip(paths, texts, strict=True):
            Path(path).write_bytes(text)
        if store.git.run("merge-file", "--quiet", *paths, ok=ANY_STATUS).returncode:
            return None
        return store.git.text("hash-object", "-w", "--no-filters", paths[0])
