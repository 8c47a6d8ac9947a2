"""Takes a snapshot of a folder or of some files, and says what it could not copy."""

import json
import os
import stat
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from treadle.util.files import write_whole
from treadle.workspace.git import GitError
from treadle.workspace.locks import raise_if_cancelled
from treadle.workspace.snapshots import large_files, limits
from treadle.workspace.snapshots.cache import StoreIndex, cache_of
from treadle.workspace.snapshots.incremental import (
    IncrementalSnapshot,
    PathFilter,
    record_large_file,
)
from treadle.workspace.snapshots.store import (
    Metadata,
    Snapshot,
    SnapshotStore,
    folders_above,
    status_of,
)
from treadle.workspace.snapshots.users_index import UsersIndex


def take(
    store: SnapshotStore,
    hidden: PathFilter = lambda path: False,
    *,
    rules: str = "",
    left_out: PathFilter = lambda path: False,
    only: Iterable[str | Path] | None = None,
) -> Snapshot:
    """Records the folder as it is now. Raises `GitError` or `OSError` if it cannot.

    Files that are ignored or `hidden` are private: kept, but not in `Snapshot.tree`. `rules` is any
    text that changes when `hidden` does. What is `left_out` is not recorded at all. With `only`,
    just those files are recorded, and only they are compared with another snapshot. One that ends
    in a slash is a folder, and is recorded if it is empty.
    Call it through `locks.interruptible`.
    """
    if only is not None:
        return _take_only(store, only, hidden, left_out)
    if is_too_wide(store.folder):
        raise GitError(f"{store.folder} holds far more than a project")
    with cache_of(store) as cache:
        try:
            try:
                meta = IncrementalSnapshot(store, cache, hidden, rules, left_out).take()
            except GitError:
                raise_if_cancelled()
                # A power cut can tear an index, and a file can change while git reads it.
                cache.forget()
                meta = IncrementalSnapshot(store, cache, hidden, rules, left_out).take()
            snapshot = store.keep(meta)
            _note_uncopied(store, meta)
        except (GitError, OSError):
            raise_if_cancelled()
            (store.path / "uncopied").unlink(missing_ok=True)
            raise
        return snapshot


def is_too_wide(folder: Path) -> bool:
    with suppress(OSError):
        return str(folder) == "/" or os.path.samefile(folder, os.path.expanduser("~"))
    return False


def _note_uncopied(store: SnapshotStore, meta: Metadata) -> None:
    expendable = (limits.BUILT, limits.OWN_OUTPUT)
    now = {path: why for path, why in meta.skipped.items() if why not in expendable}
    if now != uncopied(store):
        write_whole(store.path / "uncopied", json.dumps(now))


def uncopied(store: SnapshotStore) -> dict[str, str] | None:
    """Reads what the last snapshot could not keep, with the reasons. None if it kept nothing."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return dict(json.loads((store.path / "uncopied").read_bytes()))
    return None


def why_no_copy(store: SnapshotStore, path: Path) -> str:
    """Says why a snapshot of just this file would not keep it, or "" if it would."""
    if not path.is_file():
        return ""
    if (size := path.stat().st_size) > limits.MAX_COPIED_FILE_BYTES:
        return limits.TOO_LARGE
    if size <= large_files.CHUNK_BYTES:
        return ""
    store.create()
    return "" if large_files.fits(store, size) else limits.NO_SPACE


def _take_only(
    store: SnapshotStore, wanted: Iterable[str | Path], hidden: PathFilter, left_out: PathFilter
) -> Snapshot:
    absolute = {store.top / path: "/" * str(path).endswith("/") for path in wanted}
    inside = (at for at in absolute if at.is_relative_to(store.folder) and not left_out(str(at)))
    paths = sorted(f"{at.relative_to(store.top)}{absolute[at]}" for at in inside)
    with store.in_use():
        store.create()
        meta, theirs = Metadata(only=paths), UsersIndex(store)
        found = {path: status for path in paths if (status := status_of(store.top, path))}
        ignored = theirs.ignored(found, theirs.excludes_file()) if found else set()
        sides: dict[bool, list[str]] = {False: [], True: []}
        for path, status in found.items():
            private = path in ignored or hidden(str(store.top / path))
            if not record_large_file(store, meta, path, status, private, "", {}):
                sides[private].append(path)
        meta.tree = _tree_of(store, sides[False])
        meta.private_tree = _tree_of(store, sides[True]) if sides[True] else ""
        modes = {path: s.st_mode for path, s in found.items() if stat.S_ISREG(s.st_mode)}
        folders = {each for path in paths for each in folders_above(path)}
        for folder in sorted(folders | {path for path in paths if path.endswith("/")}):
            with suppress(OSError), os.scandir(store.top / folder) as entries:
                modes[folder] = (store.top / folder).stat().st_mode
                meta.empty += [] if any(entries) else [folder]
        meta.set_modes((path, stat.S_IMODE(mode)) for path, mode in modes.items())
        return store.keep(meta)


def _tree_of(store: SnapshotStore, paths: list[str]) -> str:
    with tempfile.TemporaryDirectory(dir=store.path, prefix="tmp_") as scratch:
        index = StoreIndex(store.git_in(store.top), Path(scratch, "only"))
        index.add(paths)
        return index.tree()
