"""Snapshots of a folder: all of it but caches, build products and installed dependencies."""

import json
import os
import stat
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from treadle.util.files import write_whole
from treadle.workspace import large_copies
from treadle.workspace import snapshot_limits as limits
from treadle.workspace.git import GitError, raise_if_cancelled
from treadle.workspace.snapshot_cache import Index, cache_of, in_use
from treadle.workspace.snapshot_limits import TOO_LARGE
from treadle.workspace.snapshot_pruning import drop, prune
from treadle.workspace.snapshot_store import (
    Facts,
    Snapshot,
    Store,
    folders_above,
    status_of,
    store_at,
    store_for,
)
from treadle.workspace.snapshot_taking import Hidden, Taking, record_apart
from treadle.workspace.users_index import UsersIndex

__all__ = [
    "TOO_LARGE",
    "Facts",
    "Hidden",
    "Snapshot",
    "Store",
    "drop",
    "is_too_wide",
    "prune",
    "status_of",
    "store_at",
    "store_for",
    "take",
    "uncopied",
    "why_no_copy",
]


def take(
    store: Store,
    hidden: Hidden = lambda path: False,
    *,
    rules: str = "",
    left_out: Hidden = lambda path: False,
    only: Iterable[str | Path] | None = None,
) -> Snapshot:
    """Records the folder as it is now. Raises `GitError` or `OSError` if it cannot.

    Files that are ignored or `hidden` are private: kept, but not in `Snapshot.tree`. `rules` is any
    text that changes when `hidden` does. What is `left_out` is not recorded at all. With `only`,
    just those files are recorded, and only they are compared with another snapshot.
    Call it through `git.interruptible`.
    """
    if only is not None:
        return _take_only(store, only, hidden, left_out)
    if is_too_wide(store.folder):
        raise GitError(f"{store.folder} holds far more than a project")
    with cache_of(store) as cache:
        try:
            try:
                facts = Taking(store, cache, hidden, rules, left_out).facts()
            except GitError:
                raise_if_cancelled()
                # A power cut can tear an index, and a file can change while git reads it.
                cache.forget()
                facts = Taking(store, cache, hidden, rules, left_out).facts()
            snapshot = store.keep(facts)
            _note_uncopied(store, facts)
        except (GitError, OSError):
            raise_if_cancelled()
            (store.path / "uncopied").unlink(missing_ok=True)
            raise
        return snapshot


def is_too_wide(folder: Path) -> bool:
    return folder in (Path.home().resolve(), Path("/"))


def _note_uncopied(store: Store, facts: Facts) -> None:
    expendable = (limits.BUILT, limits.OWN_OUTPUT)
    now = {path: why for path, why in facts.skipped.items() if why not in expendable}
    if now != uncopied(store):
        write_whole(store.path / "uncopied", json.dumps(now))


def uncopied(store: Store) -> dict[str, str] | None:
    """What the last snapshot could not keep, each with the reason. None if it kept nothing."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return dict(json.loads((store.path / "uncopied").read_bytes()))
    return None


def why_no_copy(store: Store, path: Path) -> str:
    """Why a snapshot of just this file would not keep it, if it would not."""
    if not path.is_file():
        return ""
    if (size := path.stat().st_size) > limits.MAX_COPIED_FILE_BYTES:
        return limits.TOO_LARGE
    if size <= large_copies.CHUNK_BYTES:
        return ""
    store.create()
    return "" if large_copies.has_room_for(store, size) else limits.NO_ROOM


def _take_only(
    store: Store, wanted: Iterable[str | Path], hidden: Hidden, left_out: Hidden
) -> Snapshot:
    inside = (
        store.top / path for path in wanted if (store.top / path).is_relative_to(store.folder)
    )
    paths = sorted({str(path.relative_to(store.top)) for path in inside if not left_out(str(path))})
    with in_use(store):
        store.create()
        facts, theirs = Facts(only=paths), UsersIndex(store)
        found = {path: status for path in paths if (status := status_of(store.top, path))}
        ignored = theirs.ignored(found, theirs.excludes_file()) if found else set()
        sides: dict[bool, list[str]] = {False: [], True: []}
        for path, status in found.items():
            private = path in ignored or hidden(str(store.top / path))
            if not record_apart(store, facts, path, status, private, "", {}):
                sides[private].append(path)
        facts.tree = _tree_of(store, sides[False])
        facts.private_tree = _tree_of(store, sides[True]) if sides[True] else ""
        modes = {path: s.st_mode for path, s in found.items() if stat.S_ISREG(s.st_mode)}
        for folder in sorted({each for path in paths for each in folders_above(path)}):
            with suppress(OSError), os.scandir(store.top / folder) as entries:
                modes[folder] = (store.top / folder).stat().st_mode
                facts.empty += [] if any(entries) else [folder]
        facts.set_modes((path, stat.S_IMODE(mode)) for path, mode in modes.items())
        return store.keep(facts)


def _tree_of(store: Store, paths: list[str]) -> str:
    with tempfile.TemporaryDirectory(dir=store.path, prefix="tmp_") as scratch:
        index = Index(store.git_in(store.top), Path(scratch, "only"))
        index.add(paths)
        return index.tree()
