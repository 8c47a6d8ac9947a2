"""Stores and prunes the records of git's state, in a private folder of the snapshot store."""

import os
import shutil
import zlib
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from msgspec import Struct

from treadle.util.files import digest
from treadle.workspace.git import GitError
from treadle.workspace.git_state import disk, objects
from treadle.workspace.git_state.objects import BUNDLE
from treadle.workspace.locks import locked
from treadle.workspace.snapshots import SnapshotStore

FOLDER = "history"


class File(Struct, frozen=True, array_like=True):
    # With its type: a file, a link or a folder.
    mode: int
    # Names the content. A folder has none, and neither has a file that could not be kept.
    digest: str = ""


class Repository(Struct, frozen=True):
    """A git folder. Names count from it, and a `.git` that is no folder is the file ""."""

    files: dict[str, File] = {}
    # The files that hold objects, without those that are damaged.
    objects: list[str] = []
    damaged: list[str] = []


# By the path of the folder.
State = dict[str, Repository]


class Archive(Struct, frozen=True):
    path: Path

    @property
    def cache(self) -> Path:
        return self.path / "cache"

    @property
    def guarded(self) -> Path:
        """The file that lists what commands must not write. Without it, the cache is void."""
        return self.path / "guarded"

    def locked(self) -> AbstractContextManager[int]:
        return locked(self.path / "lock")

    def pool(self, folder: str) -> Path:
        """Returns the folder with the copies of that git folder's objects, under their names."""
        return self.path / "pools" / digest(folder, 16)

    def keep(self, content: bytes, *, sync: bool = True) -> str:
        path = self.path / "contents" / digest(content)
        # A power cut can leave a file that was not synced short.
        if not path.exists() or path.lstat().st_size != len(content):
            disk.write(path, content, sync=sync)
        return path.name

    def content(self, file: File) -> bytes:
        try:
            content = (self.path / "contents" / file.digest).read_bytes()
        except OSError as error:
            raise GitError(f"a copy of one of git's files is gone: {error}") from None
        if digest(content) != file.digest:
            raise GitError(f"the copy {file.digest} in {self.path} is damaged")
        return content

    def save(self, state: State) -> str:
        content = disk.to_json(state)
        if not self.touch(id := digest(content)):
            disk.write(self.path / "states" / id, zlib.compress(content, 1))
        return id

    def touch(self, id: str) -> bool:
        """Renews a record's age, which `prune` goes by. Returns whether the record is there."""
        try:
            os.utime(self.path / "states" / id)
        except FileNotFoundError:
            return False
        return bool(id)

    def load(self, id: str) -> State:
        if not id:
            return {}
        try:
            content = zlib.decompress((self.path / "states" / id).read_bytes())
            return disk.from_json(content, State)
        except FileNotFoundError:
            problem = "is not in this home: `treadle gc` may have freed it"
        except (zlib.error, ValueError):
            problem = f"is damaged, in {self.path}"
        raise GitError(f"the record of git's state {problem}")


def archive_of(store: SnapshotStore) -> Archive:
    return Archive(store.path / FOLDER)


def prune(home: Path, before: float, keep: Collection[str] = (), *, dry_run: bool = False) -> int:
    """Frees the records last made before that time, except `keep`, and returns their number."""

    def is_old(state: Path) -> bool:
        return state.name not in keep and state.stat().st_mtime < before

    archives = map(Archive, sorted(home.glob(f"snapshots/*/{FOLDER}")))
    return sum(_free(archive, is_old, dry_run) for archive in archives)


def drop(store: SnapshotStore, ids: Collection[str]) -> None:
    """Frees those records. Sessions that saw the same state share its id, so mind the others."""
    if (archive := archive_of(store)).path.exists():
        _free(archive, lambda state: state.name in ids, dry_run=False)


def _free(archive: Archive, goes: Callable[[Path], bool], dry_run: bool) -> int:
    """Frees the records that go, and what only they need. It works on a full disk."""
    with archive.locked():
        states = list(archive.path.glob("states/*"))
        going = list(filter(goes, states))
        if dry_run or (states and not going):
            return len(going)
        for path in (archive.guarded, *going):
            path.unlink(missing_ok=True)
        # A record that cannot be read may need any of them.
        with suppress(GitError):
            _sweep(archive, [archive.load(path.name) for path in {*states} - {*going}])
    return len(going)


def _sweep(archive: Archive, states: list[State]) -> None:
    digests: set[str] = set()
    held: dict[Path, set[str]] = {}
    for folder, repository in (each for state in states for each in state.items()):
        digests.update(file.digest for file in repository.files.values())
        held.setdefault(archive.pool(folder), {BUNDLE}).update(repository.objects)
    for path in archive.path.glob("contents/*"):
        if path.name not in digests:
            path.unlink()
    for pool in archive.path.glob("pools/*"):
        for name in set(objects.in_pool(pool)) - held.get(pool, set()):
            (pool / name).unlink()
        if pool not in held:
            shutil.rmtree(pool)
    if not states:
        archive.cache.unlink(missing_ok=True)
