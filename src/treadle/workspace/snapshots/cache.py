"""What the last snapshot of a folder saw, so that the next one costs only what has changed.

Every session in the folder shares the first cache. One that finds it busy for long, as when its
holder is suspended, takes another, so no run waits for another.
"""

import json
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import TypeVar

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from treadle.workspace.folder_scan import Listing
from treadle.workspace.git import Git
from treadle.workspace.locks import LockHeld, locked, raise_if_cancelled
from treadle.workspace.snapshots.store import Metadata, SnapshotStore

PATIENCE_SECONDS = 2.0
# With these, git streams every file into one pack instead of making and syncing an object for each.
PACKING = {"core.bigFileThreshold": "1", "pack.compression": "1"}
PACK_FROM_FILES = 500
# With this, git writes only the entries that have changed, and not the whole index twice over.
# Git touches the shared part that is in use, and would keep the others for two weeks.
SPLITTING = {"core.splitIndex": "true", "splitIndex.sharedIndexExpire": "10.minutes.ago"}
# The time to write one pack grows with the square of its files.
FILES_PER_PACK = 5000
# So many paths fit on any command line.
MAX_PATHS_AS_ARGUMENTS = 25

S = TypeVar("S", bound=Struct)


class LastSeen(Struct):
    facts: Metadata = field(default_factory=Metadata)
    folders: dict[str, Listing] = {}
    # The stamps of the files that git does not watch, or not closely enough.
    watched: dict[str, str] = {}
    ignored: set[str] = set()
    hidden: set[str] = set()
    # The bytes that the copies of each large file have added.
    spent: dict[str, int] = {}
    # What the files were sorted by.
    rules: str = ""
    excludes_file: str = ""
    outer_rules: list[str] = []
    their_index: str = ""
    tracked_digest: str = ""
    tracked_folders: list[str] = []
    our_indexes: list[int] = []


class StoreIndex:
    def __init__(self, git: Git, path: Path) -> None:
        self.path = path
        self.changed = False
        self._git = git.with_env(GIT_INDEX_FILE=str(path))

    def stale(self) -> list[str]:
        asking = ("diff-files", "-z", "--name-only", "--ignore-submodules")
        return self._git.fields(*asking) if self.path.exists() else []

    def remove(self, paths: Collection[str]) -> None:
        if paths and self.path.exists():
            self._update(paths, "--force-remove")

    def add(self, paths: Collection[str], *, without: Collection[str] = ()) -> None:
        """Adds files, once the entries of `without` are taken out."""
        first = list[str]()
        if paths and 0 < len(without) <= MAX_PATHS_AS_ARGUMENTS:
            # Git obeys its arguments in order, so one run does both. With "./", none is an option.
            first = ["--force-remove", *(f"./{path}" for path in without), "--no-force-remove"]
        else:
            self.remove(without)
        ordered = sorted(paths)
        for start in range(0, len(ordered), FILES_PER_PACK):
            raise_if_cancelled()
            batch = ordered[start : start + FILES_PER_PACK]
            self._update(batch, *first, "--add", "--remove", "--replace")
            first = []

    def _update(self, paths: Collection[str], *options: str) -> None:
        # Git would take the shared part of any other index for one that is no longer used.
        usual = SPLITTING if self.path.name == "index" else {}
        self.changed = True
        git = self._git.with_config(PACKING if len(paths) > PACK_FROM_FILES else usual)
        git.update_index(paths, *options)

    def tree(self) -> str:
        return self._git.text("write-tree")


class SnapshotCache:
    """Our two indexes, and a `LastSeen` that holds only while they are as it says."""

    def __init__(self, store: SnapshotStore, suffix: str, locks: tuple[int, ...]) -> None:
        git = replace(store.git_in(store.top), locks=locks)
        self.public = StoreIndex(git, store.path / f"index{suffix}")
        self.private = StoreIndex(git, store.path / f"index-private{suffix}")
        self._path, self._stored = store.path / f"seen{suffix}", LastSeen()
        for index in (self.public, self.private):
            # Whoever made this held our lock too, and so is dead.
            Path(f"{index.path}.lock").unlink(missing_ok=True)

    def read(self) -> LastSeen:
        with suppress(FileNotFoundError, ValueError, TypeError):
            self._stored = _decoded(self._path.read_bytes())
            if self._stored.our_indexes == self._stamps():
                return _copied(self._stored)
        self.forget()
        return LastSeen()

    def write(self, seen: LastSeen) -> None:
        seen.our_indexes = self._stamps()
        if seen != self._stored:
            plain = {"facts": asdict(seen.facts), "ignored": sorted(seen.ignored)}
            text = json.dumps(asdict(seen) | plain | {"hidden": sorted(seen.hidden)})
            # Half of it is no JSON, and so counts as none.
            self._path.unlink(missing_ok=True)
            self._path.write_text(text)

    def forget(self) -> None:
        self._stored = LastSeen()
        for path in (self._path, self.public.path, self.private.path):
            path.unlink(missing_ok=True)

    def _stamps(self) -> list[int]:
        found = [each.path.stat() for each in (self.public, self.private) if each.path.exists()]
        return [each for s in found for each in (s.st_ino, s.st_size, s.st_mtime_ns)]


@lru_cache(maxsize=4)
def _decoded(content: bytes) -> LastSeen:
    """Decodes a `LastSeen`. It is shared, so change only a copy."""
    seen = LastSeen(**(fields := json.loads(content)))
    seen.facts = Metadata(**fields["facts"])
    seen.folders = {path: Listing(*each) for path, each in seen.folders.items()}
    seen.ignored, seen.hidden = set(seen.ignored), set(seen.hidden)
    return seen


def _copied(struct: S) -> S:
    """Copies a struct with its lists and tables. What those hold cannot change."""
    fields = asdict(struct).items()
    return replace(
        struct, **{k: _copied(v) if isinstance(v, Struct) else copy(v) for k, v in fields}
    )


@contextmanager
def cache_of(store: SnapshotStore) -> Iterator[SnapshotCache]:
    """Locks and yields the first of the store's caches that is free."""
    with ExitStack() as stack:
        using = stack.enter_context(store.in_use())
        store.create()
        for number in count():
            # Once the next one is there, turning to it costs little.
            patience = 0 if (store.path / f"seen-{number + 1}").exists() else PATIENCE_SECONDS
            with suppress(LockHeld):
                lock = stack.enter_context(locked(store.path / f"lock-{number}", seconds=patience))
                break
        yield SnapshotCache(store, f"-{number}" if number else "", (using, lock))


def forget_all(store: SnapshotStore) -> None:
    for pattern in ("seen*", "cache", "index*", "sharedindex*"):
        for path in store.path.glob(pattern):
            path.unlink()
