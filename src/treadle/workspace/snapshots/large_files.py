"""Copies of large files, and what stands in where there is no copy.

A copy is a list of chunks, each stored once under its hash, so a database that changes costs only
the chunks that changed. What is too large to copy has a fingerprint instead. Undo moves such a
thing into the store rather than delete it, and finds it there again by the fingerprint.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from treadle.util.files import digest, is_folder, write_whole
from treadle.util.untrusted import open_regular
from treadle.workspace.locks import raise_if_cancelled
from treadle.workspace.snapshots.store import SnapshotStore

CHUNK_BYTES = 1 << 20
# About 10 GB for one folder's snapshots.
MAX_CHUNKS = 10_000
# Left free for everything else, or a twentieth of a small disk.
RESERVE_BYTES = 2_000_000_000
NO_COPY = "no-copy-"


def free_bytes(store: SnapshotStore) -> int:
    disk = shutil.disk_usage(store.path)
    return disk.free - min(RESERVE_BYTES, disk.total // 20)


def _chunks_left(store: SnapshotStore) -> int:
    (store.path / "chunks").mkdir(exist_ok=True)
    stored = len(os.listdir(store.path / "chunks"))
    return max(0, min(MAX_CHUNKS - stored, free_bytes(store) // CHUNK_BYTES))


def fits(store: SnapshotStore, size: int) -> bool:
    return size <= _chunks_left(store) * CHUNK_BYTES


def copy(store: SnapshotStore, path: Path) -> tuple[str, int] | None:
    """Stores a file's chunks. Returns git's id and the bytes added, or None if it does not fit."""
    folder, allowed = store.path / "chunks", _chunks_left(store)
    if path.stat().st_size > allowed * CHUNK_BYTES and _new_chunks(folder, path) > allowed:
        return None
    whole, names, new = hashlib.sha1(usedforsecurity=False), [], list[int]()
    pieces = _object_of(path)
    whole.update(next(pieces))
    for chunk in pieces:
        whole.update(chunk)
        names.append(name := _name_of(chunk))
        if not (folder / name).exists():
            write_whole(folder / name, chunk)
            new.append(len(chunk))
    if not (listing := store.path / "large" / whole.hexdigest()).exists():
        write_whole(listing, "\n".join(names))
    return whole.hexdigest(), sum(new)


def _name_of(chunk: bytes) -> str:
    return digest(chunk, 40)


def _new_chunks(folder: Path, path: Path) -> int:
    names = set(map(_name_of, islice(_object_of(path), 1, None)))
    return sum(not (folder / name).exists() for name in names)


def id_of(path: Path) -> str:
    whole = hashlib.sha1(usedforsecurity=False)
    for piece in _object_of(path):
        whole.update(piece)
    return whole.hexdigest()


def _object_of(path: Path) -> Iterator[bytes]:
    """Yields git's header, then the chunks. A file that grows meanwhile is read to its old end."""
    with open_regular(path) as file:
        left = os.fstat(file.fileno()).st_size
        yield b"blob %d\0" % left
        while chunk := file.read(min(left, CHUNK_BYTES)):
            raise_if_cancelled()
            left -= len(chunk)
            yield chunk


def chunks_of(store: SnapshotStore, id: str) -> list[Path]:
    names = (store.path / "large" / id).read_text().split()
    return [store.path / "chunks" / name for name in names]


def fingerprint(path: Path) -> str:
    """Names what has no copy. A move keeps the name; a folder's changes with its entries."""
    status = os.lstat(path)
    times = [(status.st_size, status.st_mtime_ns)]
    if path.is_dir():
        times = sorted((0, os.lstat(folder).st_mtime_ns) for folder, _, _ in os.walk(path))
    return f"{NO_COPY}{status.st_ino}-{digest(repr(times), 16)}"


def inode_in(fingerprint: str) -> str:
    return fingerprint.rpartition("-")[0]


def set_aside_at(store: SnapshotStore, fingerprint: str) -> Path:
    return store.path / "removed" / fingerprint


def set_aside(store: SnapshotStore, path: Path, fingerprint: str) -> None:
    """Moves it from the workspace into the store. From another disk, it is copied if it fits."""
    target = set_aside_at(store, fingerprint)
    target.parent.mkdir(exist_ok=True)
    remove(target)
    try:
        shutil.move(path, target)
    except OSError:
        if os.path.lexists(target) and free_bytes(store) > 0:
            raise
        remove(target)
        remove(path)


def remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(path) if is_folder(path) else path.unlink()
