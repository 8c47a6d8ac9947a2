"""What a snapshot learns from the user's repository: what is tracked, ignored and hashed."""

import os
import shutil
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from tempfile import NamedTemporaryFile

from treadle.util.files import digest, replacing
from treadle.util.git_folders import gitdir_target
from treadle.workspace.git import Git, GitError, checkout_of
from treadle.workspace.locks import raise_if_cancelled
from treadle.workspace.snapshots.store import SnapshotStore, folders_above

# Up to this, copying the packs whole is quicker than picking objects out of them.
MAX_COPIED_PACK_BYTES = 64_000_000
# With fewer, hashing the files is as quick.
SEED_FROM_FILES = 200
# Between two packs the work can be interrupted.
OBJECTS_PER_PACK = 5000
# An index of some 2,500 files. Below this, nobody notices a first snapshot.
LARGE_INDEX_BYTES = 250_000
# Git's other conversions, of line ends and of $Id$, show in the size.
UNFILTERED = "attr:!filter !working-tree-encoding"


def is_in_large_checkout(folder: Path) -> bool:
    with suppress(OSError):
        if top := checkout_of(folder):
            return (_own_git_folder(top) / "index").stat().st_size >= LARGE_INDEX_BYTES
    return False


def _own_git_folder(top: Path) -> Path:
    return gitdir_target(top / ".git") or top / ".git"


class UsersIndex:
    """The user's index, read once. Outside a repository, or in a broken one, it is empty."""

    def __init__(self, store: SnapshotStore) -> None:
        self._store = store
        self._git = Git(store.top, {"GIT_CEILING_DIRECTORIES": str(store.top.parent)})
        own = _own_git_folder(store.top)
        self.path = own / "index"
        # A worktree has an index of its own, and shares the rest.
        self._shared = own.parents[1] if own.parent.name == "worktrees" else own

    @cached_property
    def tracked(self) -> set[str]:
        return set(os.fsdecode(self._listing).split("\0")[:-1])

    @cached_property
    def _listing(self) -> bytes:
        return self._git.run("ls-files", "-z", ok=(0, 128)).stdout if self.path.is_file() else b""

    def tracked_digest(self) -> str:
        return digest(self._listing, 64)

    def tracked_folders(self) -> list[str]:
        parents = {path.rpartition("/")[0] for path in self.tracked}
        return sorted({each for parent in parents for each in folders_above(f"{parent}/.")})

    def excludes_file(self) -> str:
        """Returns the global ignore file that the user's config names, or else git's default."""
        named = self._git.text("config", "--path", "core.excludesFile", ok=(0, 1, 128))
        config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        return str(self._store.top / (named or f"{config}/git/ignore"))

    def outer_rules(self, excludes_file: str) -> list[Path]:
        """Lists the ignore files that count and lie outside the folder, the strongest last."""
        top, folder = self._store.top, self._store.folder
        inner = () if folder == top else folder.relative_to(top).parents
        above = [top / each / ".gitignore" for each in inner]
        return [Path(excludes_file), self._shared / "info/exclude", *above]

    def ignored(self, paths: Collection[str], excludes_file: str) -> set[str]:
        """Picks the paths that an ignore rule covers, and that are not tracked."""
        if "tracked" in vars(self):
            paths = [path for path in paths if path not in self.tracked]
        if not paths:
            return set()
        with NamedTemporaryFile(dir=self._store.path, prefix="tmp_") as rules:
            for file in self.outer_rules(excludes_file)[:2]:
                with suppress(OSError):
                    rules.write(file.read_bytes().removeprefix(b"\xef\xbb\xbf") + b"\n")
            rules.flush()
            git = self._store.git_in(self._store.top).with_config({"core.excludesFile": rules.name})
            found = set(git.ignored_paths(paths))
        return found and found - self.tracked

    def seed(self, index: Path, stale: Callable[[], list[str]]) -> tuple[dict[str, int], int]:
        """Starts our index as a copy of theirs, with copies of the objects, to save the hashing.

        Returns the size of each entry's object, or -1 if it is not to be trusted, and when their
        index was written. Objects are never linked: a command could overwrite the shared bytes.
        """
        try:
            if self.path.is_file() and len(self.tracked) >= SEED_FROM_FILES:
                written = os.stat(shutil.copy2(self.path, index)).st_mtime_ns
                return self._sizes(index, stale), written
        except (GitError, OSError):
            # A split or sparse index cannot be read apart from its repository.
            index.unlink(missing_ok=True)
        return {}, 0

    def _sizes(self, index: Path, stale: Callable[[], list[str]]) -> dict[str, int]:
        ours = self._store.git_in(self._store.top).with_env(GIT_INDEX_FILE=str(index))
        with ThreadPoolExecutor(2) as pool:
            self._copy_packs()
            doubts = [pool.submit(stale), pool.submit(self._filtered)]
            # Each line is "H 100644 ID 0\tPATH". Another letter marks one that git does not check.
            lines = ours.fields("ls-files", "-z", "--stage", "-v")
            if any(line[49:52] not in (" 0\t", " 1\t", " 2\t", " 3\t") for line in lines[:1]):
                raise GitError("the repository's objects have other ids than ours")
            ids = [line[9:49] for line in lines]
            sizes = self._object_sizes(ids)
            scope = os.path.join(self._store.folder, "").removeprefix(f"{self._store.top}/")
            missing = [line for line, size in zip(lines, sizes, strict=True) if size < 0]
            if self._pack(x[9:49] for x in missing if x[2:5] == "100" and x.startswith(scope, 52)):
                sizes = self._object_sizes(ids)
            found = {
                line[52:]: size if line.startswith("H 10") else -1
                for line, size in zip(lines, sizes, strict=True)
            }
            found.update((path, -1) for each in doubts for path in each.result())
            return found

    def _filtered(self) -> list[str]:
        return self._git.fields("ls-files", "-z", "--", f":(exclude,{UNFILTERED})")

    def _object_sizes(self, ids: list[str]) -> list[int]:
        checking = ("cat-file", "--buffer", "--batch-check=%(objectsize)")
        lines = self._store.git.run(*checking, input="\n".join(ids).encode()).stdout.splitlines()
        return [int(line) if line.isdigit() else -1 for line in lines]

    def _copy_packs(self) -> None:
        packs = [each.with_suffix(".pack") for each in self._shared.glob("objects/pack/pack-*.idx")]
        if sum(each.stat().st_size for each in packs) <= MAX_COPIED_PACK_BYTES:
            for file in (each for pack in packs for each in (pack, pack.with_suffix(".idx"))):
                if not (copy := self._store.path / "objects/pack" / file.name).exists():
                    copy.parent.mkdir(exist_ok=True)
                    with file.open("rb") as original, replacing(copy) as draft:
                        shutil.copyfileobj(original, draft)

    def _pack(self, ids: Iterable[str]) -> bool:
        asked = [f"{id}\n" for id in dict.fromkeys(ids)]
        # A partial clone would go to its remote for what it lacks.
        if not asked or any(self._shared.glob("objects/pack/*.promisor")):
            return False
        # Git makes the pack among the objects that it writes to, which must not be the user's.
        ours = self._store.git.with_env(GIT_ALTERNATE_OBJECT_DIRECTORIES=f"{self._shared}/objects")
        packing = ("pack-objects", "-q", "--window=0", "--compression=1", "objects/pack/pack")
        for start in range(0, len(asked), OBJECTS_PER_PACK):
            raise_if_cancelled()
            batch = "".join(asked[start : start + OBJECTS_PER_PACK]).encode()
            ours.run(*packing, input=batch, ok=(0, 128))
        return True
