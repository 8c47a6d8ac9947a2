"""Takes some changes out of a file that has had others too."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, TypeVar

from treadle.workspace.changes import Change, Entry, contents
from treadle.workspace.git import Blob
from treadle.workspace.snapshot_store import FOLDER, LINK, Store

CONFLICT: Literal["conflict"] = "conflict"
# `git merge-file` exits with the number of conflicts, or with 255 for a binary file.
ANY_STATUS = range(256)

T = TypeVar("T")


def stretches(steps: Iterable[tuple[T, T]]) -> list[tuple[T, T]]:
    """Joins each step to the one before it, unless something else came between them."""
    found: list[tuple[T, T]] = []
    for before, after in steps:
        start = found.pop()[0] if found and found[-1][1] == before else before
        if start != after:
            found.append((start, after))
    return found


def without(
    store: Store, now: Entry | None, steps: Sequence[Change]
) -> Entry | Literal["conflict"] | None:
    """What the file would be without these changes, which are in the order they were made."""
    for before, after in reversed(stretches(steps)):
        if now in (before, after):
            now = before
        elif not (now and before and after and (now := _merged(store, now, after, before))):
            return CONFLICT
    return now


def _merged(store: Store, now: Entry, base: Entry, wanted: Entry) -> Entry | None:
    sides = (now, base, wanted)
    if any(side.blob.mode in (LINK, FOLDER) or side.large or not side.kept for side in sides):
        return None
    modes = _pick(*((side.blob.mode, side.mode) for side in sides))
    ids = [side.blob.id for side in sides]
    if not (modes and (id := _pick(*ids) or _merged_text(store, ids))):
        return None
    return Entry(Blob(modes[0], id), modes[1], any(side.private for side in sides))


def _pick(now: T, base: T, wanted: T) -> T | None:
    return wanted if now in (base, wanted) else now if base == wanted else None


def _merged_text(store: Store, ids: Sequence[str]) -> str | None:
    try:
        texts = contents(store, ids)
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
