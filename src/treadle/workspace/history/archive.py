"""Where the records are: a folder, for its owner only, in the workspace's snapshot store."""

import hashlib
import os
import zlib
from contextlib import AbstractContextManager
from pathlib import Path

from msgspec import Struct

from treadle.workspace.git import GitError, locked
from treadle.workspace.history import disk

NAME = "history"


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
        """Lists what commands must not write. Without it, the cache vouches for no copy."""
        return self.path / "guarded"

    def locked(self) -> AbstractContextManager[int]:
        return locked(self.path / "lock")

    def pool(self, folder: str) -> Path:
        """Has that git folder's objects, under the names that they have there."""
        return self.path / "pools" / digest_of(os.fsencode(folder))[:16]

    def keep(self, content: bytes, *, sync: bool = True) -> str:
        path = self.path / "contents" / digest_of(content)
        # A power cut can leave a file that was not synced short.
        if disk.size_of(path) != len(content):
            disk.write(path, content, sync=sync)
        return path.name

    def content(self, file: File) -> bytes:
        try:
            content = (self.path / "contents" / file.digest).read_bytes()
        except OSError as error:
            raise GitError(f"a copy of one of git's files is gone: {error}") from None
        if digest_of(content) != file.digest:
            raise GitError(f"the copy {file.digest} in {self.path} is damaged")
        return content

    def save(self, state: State) -> str:

        content = disk.to_json(state)
        if not self.touch(id := digest_of(content)):
            disk.write(self.path / "states" / id, zlib.compress(content, 1))
        return id

    def touch(self, id: str) -> bool:
        """Says whether the record is there. `prune` goes by its age."""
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


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
