"""What differs between snapshots: as a list, and as a patch."""

import io
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from treadle.workspace.git import Blob, edited_tree, joined, tree_changes
from treadle.workspace.snapshots import Facts, Snapshot, Store

LINK, EXECUTABLE, PLAIN = "120000", "100755", "100644"
IGNORED = "it is ignored"


class Entry(NamedTuple):
    blob: Blob
    # The permission bits. A link has none.
    mode: int
    # The file is ignored, or a rule denies reading it.
    private: bool = False
    # False of a file or folder that was too large to copy. Undo can remove it, but not make it.
    kept: bool = True


class Change(NamedTuple):
    before: Entry | None
    after: Entry | None

    @property
    def kind(self) -> str:
        return "added" if not self.before else "changed" if self.after else "deleted"

    @property
    def private(self) -> bool:
        """Its content belongs in no diff, and `patch` leaves it out."""
        return any(entry and entry.private for entry in self)

    def reversed(self) -> "Change":
        return Change(self.after, self.before)


def between(
    store: Store, before: Snapshot, after: Snapshot
) -> tuple[dict[str, Change], dict[str, str]]:
    """The changes by path, and the paths that cannot be compared, each with the reason."""
    old, new = store.facts(before), store.facts(after)
    blobs = tree_changes(store.git, before.tree, after.tree)
    if remoded := {path for path, _ in old.modes.items() ^ new.modes.items()} - blobs.keys():
        blobs |= {path: (blob, blob) for path, blob in lookup(store, after, remoded).items()}
    # A file that the first snapshot did not look at may well have been there.
    added = [path for path, (was, _) in blobs.items() if was is None]
    unknown = dict.fromkeys(_ignored_in(store, before, added), IGNORED) | old.skipped | new.skipped
    changes = {
        path: Change(_entry(was, path, old), _entry(now, path, new))
        for path, (was, now) in sorted(blobs.items())
        if path not in unknown
    }
    return changes, unknown


def _entry(blob: Blob | None, path: str, facts: Facts) -> Entry | None:
    if blob is None or blob.mode == LINK:
        return blob and Entry(blob, 0)
    return Entry(blob, facts.modes.get(path, facts.usual_mode(blob.mode == EXECUTABLE)))


def lookup(store: Store, snapshot: Snapshot, paths: set[str]) -> dict[str, Blob]:
    """Those of the paths that are files in the snapshot."""
    lines = store.git.fields("ls-tree", "-z", "-r", snapshot.tree) if paths else []
    entries = (line.split("\t", 1) for line in lines)
    return {path: Blob(*about.split()[::2]) for about, path in entries if path in paths}


def contents(store: Store, ids: Sequence[str]) -> list[bytes]:
    asked = "".join(f"{id}\n" for id in ids).encode()
    output = io.BytesIO(store.git.run("cat-file", "--batch", input=asked).stdout)
    found = []
    for id in ids:
        if len(header := output.readline().split()) != 3:
            raise OSError(f"the snapshots in {store.path} have lost the object {id}")
        found.append(output.read(int(header[2]) + 1)[:-1])
    return found


def _ignored_in(store: Store, snapshot: Snapshot, paths: list[str]) -> list[str]:
    """Those that the ignore files covered, as they were in that snapshot."""
    if not paths:
        return []
    names = {str(folder / ".gitignore") for path in paths for folder in Path(path).parents}
    files = lookup(store, snapshot, names)
    rules = dict(zip(files, contents(store, [blob.id for blob in files.values()]), strict=True))
    for folder in store.folder.relative_to(store.top).parents:
        if (above := store.top / folder / ".gitignore").is_file():
            rules[str(folder / ".gitignore")] = above.read_bytes()
    with tempfile.TemporaryDirectory() as scratch:
        for name, content in rules.items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).write_bytes(content)
        # With "./" before it, no name is taken for a pathspec's magic.
        asked = joined(f"./{path}" for path in paths)
        checking = ("check-ignore", "--no-index", "-z", "--stdin")
        found = store.git_in(Path(scratch)).fields(*checking, input=asked, ok=(0, 1))
    return [os.path.normpath(path) for path in found]


def combined(steps: Iterable[Mapping[str, Change]]) -> tuple[dict[str, Change], set[str]]:
    """The steps as one, and the paths that something else changed between two of them."""
    total: dict[str, Change] = {}
    interrupted = set()
    for step in steps:
        for path, change in step.items():
            earlier = total.get(path)
            if earlier and earlier.after != change.before:
                interrupted.add(path)
            total[path] = Change((earlier or change).before, change.after)
    return {p: c for p, c in sorted(total.items()) if c.before != c.after}, interrupted


def patch(store: Store, changes: Mapping[str, Change], *, binary: bool = False) -> bytes:
    """In git's format. With `binary`, `git apply` can make every file from it."""
    before = {path: change.before.blob for path, change in changes.items() if change.before}
    after = {path: change.after.blob for path, change in changes.items() if change.after}
    trees = (edited_tree(store.git, None, side) for side in (before, after))
    return store.git.run("diff-tree", "-p", "-M", *["--binary"] * binary, *trees).stdout
