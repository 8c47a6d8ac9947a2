"""Compares snapshots, and gives the differences as a list or as a patch."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from treadle.workspace.git import EXECUTABLE, FOLDER, LINK, Blob, TreeChanges
from treadle.workspace.snapshots.large_files import NO_COPY
from treadle.workspace.snapshots.store import Metadata, Snapshot, SnapshotStore, folders_above

EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
EMPTY_FOLDER = Blob(FOLDER, EMPTY_TREE)
IGNORED = "it is ignored"

# What `Git.many_tree_changes` has found.
Compared = Mapping[tuple[str, str], TreeChanges]


@dataclass(frozen=True)
class PathVersion:
    """A file, a link or, if its path ends in "/", a folder that is empty or too large to copy."""

    blob: Blob
    # The permission bits. A link has none.
    mode: int
    # The file is ignored, or a rule denies reading it.
    private: bool = field(default=False, compare=False)
    # It is in no tree.
    large: bool = field(default=False, compare=False)
    # The folder above it that is there, and empty, on the other side of the change.
    within: str = field(default="", compare=False)

    @property
    def kept(self) -> bool:
        """Whether there is a copy. Undo can remove what was too large for one, but not make it."""
        return not self.blob.id.startswith(NO_COPY)


class PathChange(NamedTuple):
    before: PathVersion | None
    after: PathVersion | None

    @property
    def kind(self) -> str:
        return "added" if not self.before else "changed" if self.after else "deleted"

    @property
    def private(self) -> bool:
        """Whether its content belongs in no diff, so that `patch` leaves it out."""
        return any(entry and entry.private for entry in self)

    def reversed(self) -> "PathChange":
        return PathChange(self.after, self.before)


def between(
    store: SnapshotStore, before: Snapshot, after: Snapshot, known: Compared | None = None
) -> tuple[dict[str, PathChange], dict[str, str]]:
    """Returns the changes by path, and the paths that cannot be taken back, with the reasons.

    Git is not asked again about trees that are `known`.
    """
    old, new = store.metadata(before), store.metadata(after)
    if before == after:
        return {}, {}
    was, now = _differing(store, (before.tree, after.tree), old, new, known or {})
    paths = {path for path in was.keys() | now.keys() if was.get(path) != now.get(path)}
    was |= _vanished(old, new, now)
    now |= _vanished(new, old, was)
    paths |= {path for path in was.keys() ^ now.keys() if path.endswith("/")}
    for only in (old.only, new.only):
        paths &= paths if only is None else set(only)
    # What one snapshot did not look at may well have been there.
    unseen = _unseen(old, paths - was.keys(), new) | _unseen(new, paths - now.keys(), old)
    if not old.tree:
        added = sorted(paths - was.keys())
        unseen |= {path: "" for path in added if now[path].private or path.endswith("/")}
        unseen |= dict.fromkeys(_ignored_in(store, before, added), IGNORED)
    # A folder that one snapshot found too large, and the other did not.
    for here, other, meta in ((was, now, new), (now, was, old)):
        heavy = [path for path in paths & here.keys() if here[path].large and path.endswith("/")]
        parts = (*other, *meta.disposable) if heavy else ()
        unseen |= {p: "" for p in heavy if any(x != p and x.startswith(p) for x in parts)}
    emptied, filled = set(new.empty), set(old.empty)
    changes = {
        path: PathChange(
            _with_empty_parent(was.get(path), path, emptied),
            _with_empty_parent(now.get(path), path, filled),
        )
        for path in sorted(paths - unseen.keys())
    }
    lost = {path: old.skipped[path] for path in changes if path in old.skipped}
    return changes, {path: why for path, why in unseen.items() if why} | lost


def _differing(
    store: SnapshotStore,
    public_trees: tuple[str, str],
    old: Metadata,
    new: Metadata,
    known: Compared,
) -> tuple[dict[str, PathVersion], dict[str, PathVersion]]:
    """Returns each side's versions of the paths that may differ."""
    was, now = _large(old), _large(new)
    remoded = {path for path, _ in old.modes.items() ^ new.modes.items() if path[-1] != "/"}
    private_trees = (old.private_tree or EMPTY_TREE, new.private_tree or EMPTY_TREE)
    for private, trees in ((False, public_trees), (True, private_trees)):
        blobs = known.get(trees) or (store.git.tree_changes(*trees) if trees[0] != trees[1] else {})
        same = _lookup(store, trees[1], remoded - blobs.keys())
        for path, pair in (blobs | {path: (blob, blob) for path, blob in same.items()}).items():
            for side, meta, blob in zip((was, now), (old, new), pair, strict=True):
                if blob:
                    side[path] = _entry(blob, path, meta, private)
    return was, now


def _large(meta: Metadata) -> dict[str, PathVersion]:
    return {
        path: replace(_entry(Blob(each.kind, each.id), path, meta, each.private), large=True)
        for path, each in meta.large.items()
    }


def _entry(blob: Blob, path: str, meta: Metadata, private: bool = False) -> PathVersion:
    if blob.mode in (LINK, FOLDER):
        return PathVersion(blob, 0, private)
    mode = meta.modes.get(path, meta.usual_mode(blob.mode == EXECUTABLE))
    return PathVersion(blob, mode, private)


def _vanished(
    meta: Metadata, other: Metadata, others_files: Iterable[str]
) -> dict[str, PathVersion]:
    """Finds a snapshot's empty folders that the other lacks altogether."""
    if not (folders := set(meta.empty).difference(other.empty, other.disposable, other.skipped)):
        return {}
    there = (*others_files, *other.empty, *other.disposable, *other.skipped)
    folders -= {folder for path in there for folder in folders_above(path)}
    return dict.fromkeys(folders, PathVersion(EMPTY_FOLDER, 0))


def _unseen(meta: Metadata, absent: Iterable[str], other: Metadata) -> dict[str, str]:
    """Picks the paths that a snapshot lacks only because it did not look, with any reason due."""
    blind = dict.fromkeys(meta.disposable, "") | meta.skipped
    return {
        path: "" if path in other.skipped or blocker != path else blind[blocker]
        for path in (absent if blind else ())
        for blocker in (*folders_above(path), path)
        if blocker in blind
    }


def _with_empty_parent(entry: PathVersion | None, path: str, empty: set[str]) -> PathVersion | None:
    within = empty.intersection(folders_above(path)) if empty else empty
    return replace(entry, within=max(within)) if entry and within else entry


def lookup(store: SnapshotStore, snapshot: Snapshot, paths: set[str]) -> dict[str, Blob]:
    """Finds the blobs of those paths that are files in the snapshot, private or not."""
    meta = store.metadata(snapshot)
    found = {path: Blob(each.kind, each.id) for path, each in meta.large.items() if path in paths}
    return found | _lookup(store, meta.private_tree, paths) | _lookup(store, snapshot.tree, paths)


def _lookup(store: SnapshotStore, tree: str, paths: set[str]) -> dict[str, Blob]:
    is_needed = paths and tree not in ("", EMPTY_TREE)
    lines = store.git.fields("ls-tree", "-z", "-r", tree) if is_needed else []
    entries = (line.split("\t", 1) for line in lines)
    return {path: Blob(*about.split()[::2]) for about, path in entries if path in paths}


def read_blobs(store: SnapshotStore, ids: Sequence[str]) -> list[bytes]:
    found = store.git.read_objects(ids)
    if lost := [id for id in ids if id not in found]:
        raise OSError(f"the snapshots in {store.path} have lost the object {lost[0]}")
    return [found[id] for id in ids]


def _ignored_in(store: SnapshotStore, snapshot: Snapshot, paths: list[str]) -> list[str]:
    """Picks the paths that the ignore files covered, as they were in that snapshot."""
    if not paths:
        return []
    names = {str(folder / ".gitignore") for path in paths for folder in Path(path).parents}
    files = lookup(store, snapshot, names)
    rules = dict(zip(files, read_blobs(store, [blob.id for blob in files.values()]), strict=True))
    for folder in store.folder.relative_to(store.top).parents:
        if (above := store.top / folder / ".gitignore").is_file():
            rules[str(folder / ".gitignore")] = above.read_bytes()
    with tempfile.TemporaryDirectory() as scratch:
        for name, content in rules.items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).write_bytes(content)
        found = store.git_in(Path(scratch)).ignored_paths(paths)
    return [os.path.normpath(path) for path in found]


def patch(
    store: SnapshotStore, changes: Mapping[str, PathChange], *, binary: bool = False
) -> bytes:
    return b"".join(patch_lines(store, changes, binary=binary))


def patch_lines(
    store: SnapshotStore, changes: Mapping[str, PathChange], *, binary: bool = False
) -> Iterator[bytes]:
    """Yields a patch in git's format, without what is private, large or a folder.

    With `binary`, `git apply` can make every file from it.
    """
    return store.git.patch_lines(*public_trees(store, changes), binary=binary)


def public_trees(store: SnapshotStore, changes: Mapping[str, PathChange]) -> tuple[str, str]:
    """Writes two trees with just the files that a patch shows, as they were and as they are."""
    changes = {
        path: change
        for path, change in changes.items()
        if not (change.private or path.endswith("/") or any(each and each.large for each in change))
    }
    before = {path: change.before.blob for path, change in changes.items() if change.before}
    after = {path: change.after.blob for path, change in changes.items() if change.after}
    return store.git.edited_tree(None, before), store.git.edited_tree(None, after)
