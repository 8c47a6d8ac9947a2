"""Frees snapshots. Whatever needs no space is done first, so that it works on a full disk."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from treadle.workspace.git import GitError
from treadle.workspace.locks import LockHeld
from treadle.workspace.snapshots import large_files
from treadle.workspace.snapshots.cache import forget_all
from treadle.workspace.snapshots.store import Metadata, Snapshot, SnapshotStore

PATIENCE_SECONDS = 10.0


def drop(
    store: SnapshotStore, snapshots: Iterable[Snapshot], *, keep: Iterable[Snapshot] = ()
) -> None:
    """Frees these snapshots. Sessions that saw the same files share one: `keep` theirs."""
    if not store.path.exists():
        return
    names = _names(snapshots) - _names(keep)
    with store.in_use(alone=True, seconds=PATIENCE_SECONDS):
        records = _all_metadata(store)
        # A record that names no tree may serve several.
        going = {name for name, meta in records.items() if name in names and meta.tree}
        needed = {meta.tree for name, meta in records.items() if name not in going}
        _free(store, records, going, (_trees(store) & names) - needed)


def prune(
    home: Path, before: float, *, keep: Iterable[Snapshot] = (), dry_run: bool = False
) -> int:
    """Frees the snapshots last taken before that time, except `keep`, and returns how many.

    A store in which a suspended run is taking a snapshot is left for the next time.
    """
    count, kept = 0, _names(keep)
    for path in sorted(home.glob("snapshots/*/refs")):
        store = SnapshotStore(path.parent, path.parent, path.parent)
        with suppress(LockHeld), store.in_use(alone=True, seconds=PATIENCE_SECONDS):
            records = _all_metadata(store)
            trees = _older(store.path / "refs/snapshots", before) - kept
            going = (_older(store.path / "facts", before) & records.keys()) - kept
            count += len(trees) + sum(records[name].tree not in {"", *trees} for name in going)
            if (trees or going) and not dry_run:
                _free(store, records, going, trees)
    return count


def _names(snapshots: Iterable[Snapshot]) -> set[str]:
    return {name for each in snapshots for name in (each.tree, each.facts)}


def _older(folder: Path, before: float) -> set[str]:
    return {each.name for each in folder.glob("*") if each.stat().st_mtime < before}


def _trees(store: SnapshotStore) -> set[str]:
    return {each.name for each in store.path.glob("refs/snapshots/*") if not each.suffix}


def _all_metadata(store: SnapshotStore) -> dict[str, Metadata]:
    records = {}
    for path in store.path.glob("facts/*"):
        with suppress(ValueError, TypeError):
            records[path.name] = Metadata(**json.loads(path.read_bytes()))
    return records


def _free(
    store: SnapshotStore, records: dict[str, Metadata], going: set[str], trees: set[str]
) -> None:
    # The caches would vouch for copies that are about to go.
    forget_all(store)
    left = _trees(store) - trees
    staying = {
        name: meta
        for name, meta in records.items()
        if name not in going and (meta.tree in left if meta.tree else left)
    }
    large = {each.id for meta in staying.values() for each in meta.large.values()}
    _remove_but(store.path / "facts", staying)
    _remove_but(store.path / "refs/snapshots", left)
    _remove_but(store.path / "refs/private", (meta.private_tree for meta in staying.values()))
    _remove_but(store.path / "removed", large)
    _remove_but(store.path / "large", large)
    copies = [each.name for each in store.path.glob("large/*")]
    chunks = (chunk.name for id in copies for chunk in large_files.chunks_of(store, id))
    _remove_but(store.path / "chunks", chunks)
    if not left:
        (store.path / "uncopied").unlink(missing_ok=True)
    # Refs of other kinds, such as those that keep the user's commits, hold objects too.
    if any(each.is_file() for each in store.path.glob("refs/**/*")):
        store.git.run("prune", "--expire=now")
        with suppress(GitError):
            store.git.run("repack", "-a", "-d", "-n", "--window=0", "--no-write-bitmap-index")
    else:
        _remove_but(store.path / "objects", ["info"])
    for pattern in ("tmp_*", "objects/pack/tmp_*", "objects/pack/.tmp-*", "objects/pack/*.lock"):
        for path in list(store.path.glob(pattern)):
            large_files.remove(path)


def _remove_but(folder: Path, names: Iterable[str]) -> None:
    kept = set(names)
    for path in [each for each in folder.glob("*") if each.name not in kept]:
        large_files.remove(path)
