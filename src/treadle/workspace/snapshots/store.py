"""Where a folder's snapshots are kept: a git store of our own, which only its owner can enter.

It has its own config, indexes and refs, so nothing of the user's repository is obeyed or changed.
A snapshot is a tree of the files that git would commit, and its metadata. That names a second
tree, of the private files, and holds what git cannot: modes, large files and empty folders.
"""

import json
import os
import stat
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import asdict, replace

from treadle.util.files import digest, write_whole
from treadle.workspace.disposable import ALWAYS_IGNORED
from treadle.workspace.git import (
    EXECUTABLE,
    LINK,
    NO_USER_CONFIG,
    PLAIN,
    Git,
    GitError,
    checkout_of,
)
from treadle.workspace.locks import locked

# These outrank any .gitattributes, so bytes are stored as they are.
ATTRIBUTES = "* -text -eol -filter -ident -working-tree-encoding !diff\n"
# For a clean-up of the store to end.
MAX_WAIT_SECONDS = 30.0
CONFIG = {
    "core.looseCompression": "1",
    "core.fsync": "loose-object",
    "core.fsyncMethod": "batch",
    "core.protectNTFS": "false",
    "core.untrackedCache": "false",
}


class Snapshot(Struct, frozen=True):
    # Holds no private file, so it may be shown and pushed.
    tree: str
    # Names its `Metadata`.
    facts: str


class LargeEntry(NamedTuple):
    """A file or folder that is in neither tree."""

    # As git would give them. The id is a fingerprint where there is no copy.
    kind: str
    id: str
    private: bool


class Metadata(Struct):
    """All of a snapshot but its tree. Paths count from `top`, and a folder's name ends in "/"."""

    # The commonest mode, less its x bits, and those that differ.
    usual: int = 0o644
    modes: dict[str, int] = {}
    # What has no copy, each with the reason.
    skipped: dict[str, str] = {}
    # Empty in a snapshot that did not look at ignored files.
    tree: str = ""
    private_tree: str = ""
    large: dict[str, LargeEntry] = {}
    # The folders of caches, build products and dependencies.
    disposable: list[str] = []
    empty: list[str] = []
    # If it covers just some files: those.
    only: list[str] | None = None

    def __post_init__(self) -> None:
        self.large = {path: LargeEntry(*each) for path, each in self.large.items()}

    def usual_mode(self, executable: bool) -> int:
        return self.usual | (self.usual & 0o444) >> 2 if executable else self.usual

    def set_modes(self, modes: Iterable[tuple[str, int]]) -> None:
        usual = (self.usual_mode(False), self.usual_mode(True))
        self.modes |= {path: mode for path, mode in modes if mode != usual[mode >> 6 & 1]}


class SnapshotStore(Struct, frozen=True):
    path: Path
    # Paths count from `top`, whose ignore files apply. Only what is in `folder` is recorded.
    top: Path
    folder: Path

    @property
    def home(self) -> Path:
        return self.path.parents[1]

    @property
    def git(self) -> Git:
        """A `Git` for reading what is stored, which needs neither a lock nor the folder."""
        return Git(self.path, {"GIT_DIR": str(self.path), **NO_USER_CONFIG}, CONFIG)

    def git_in(self, folder: Path) -> Git:
        return replace(self.git, folder=folder).with_env(GIT_WORK_TREE=str(folder))

    def locked(self) -> AbstractContextManager[int]:
        """Locks the store, to make or fill it. Taking a snapshot does not hold this lock."""
        return locked(self.path / "lock")

    def in_use(
        self, *, alone: bool = False, seconds: float = MAX_WAIT_SECONDS
    ) -> AbstractContextManager[int]:
        """Locks the store: shared while adding to it, and `alone` while freeing."""
        return locked(self.path / "in-use", shared=not alone, seconds=seconds)

    def create(self) -> None:
        """Makes the store, unless it is there."""
        if not (written_last := self.path / "info/attributes").exists():
            with self.locked() as lock:
                if not written_last.exists():
                    _create(self, lock)

    def metadata(self, snapshot: Snapshot) -> Metadata:
        if not self.holds(snapshot):
            raise GitError("the snapshot is not in this home: `treadle gc` may have freed it")
        with open(f"{self.path}/facts/{snapshot.facts}", "rb") as file:
            return Metadata(**json.load(file))

    def holds(self, snapshot: Snapshot) -> bool:
        names = (f"refs/snapshots/{snapshot.tree}", f"facts/{snapshot.facts}")
        return all(os.path.exists(f"{self.path}/{name}") for name in names)

    def keep(self, meta: Metadata) -> Snapshot:
        text = json.dumps(asdict(meta), sort_keys=True)
        name = digest(text)
        files = {f"refs/snapshots/{meta.tree}": f"{meta.tree}\n", f"facts/{name}": text}
        if meta.private_tree:
            files[f"refs/private/{meta.private_tree}"] = f"{meta.private_tree}\n"
        for path, content in files.items():
            try:
                # Pruning goes by their age.
                os.utime(self.path / path)
            except FileNotFoundError:
                write_whole(self.path / path, content)
        return Snapshot(meta.tree, name)


def store_for(home: Path, folder: Path) -> SnapshotStore:
    top = checkout_of(folder) or folder
    store = store_at(home, top, folder)
    if top != folder:
        store.create()
        # A checkout that ignores the folder, as one of dotfiles may, has no say in it.
        if store.git_in(top).text("check-ignore", "--no-index", f"{folder}/", ok=(0, 1)):
            return store_at(home, folder, folder)
    return store


@lru_cache(256)
def store_at(home: Path, top: Path, folder: Path) -> SnapshotStore:
    name = digest(f"{top}\0{folder}", 16)
    return SnapshotStore(home.resolve() / "snapshots" / name, top, folder)


def possible_stores(home: Path, folder: Path) -> list[SnapshotStore]:
    """Lists every store that the folder can have had, whichever checkout was around it."""
    return [store_at(home, top, folder) for top in (folder, *folder.parents)]


def _create(store: SnapshotStore, lock: int) -> None:
    for stale in store.path.glob("*.lock"):
        stale.unlink()
    store.path.chmod(0o700)
    replace(store.git, locks=(lock,)).run("init", "--quiet", "--bare", "--template=")
    write_whole(store.path / "info/exclude", "\n".join(f"{name}/" for name in ALWAYS_IGNORED))
    write_whole(store.path / "info/attributes", ATTRIBUTES)


def status_of(top: Path, path: str) -> os.stat_result | None:
    """Returns the status of a file or a link that is reached through no link, or else None."""
    full = f"{top}/{path}"
    with suppress(OSError):
        status, parent = os.lstat(full), os.path.dirname(full)
        if is_file(status) and os.path.realpath(parent) == parent:
            return status
    return None


def is_file(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)


def kind_of(status: os.stat_result) -> str:
    if stat.S_ISLNK(status.st_mode):
        return LINK
    return EXECUTABLE if status.st_mode & stat.S_IXUSR else PLAIN


def folders_above(path: str) -> list[str]:
    """Lists the folders above a path, outermost first, each ending in "/"."""
    return [path[: at + 1] for at, letter in enumerate(path[:-1]) if letter == "/"]
