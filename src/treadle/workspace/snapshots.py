"""Snapshots of a folder, as trees in a git store of our own.

The store has its own config, index and refs, so nothing of the user's repository is obeyed or
changed. Its index is only a cache of what has been hashed, which every session in the folder shares
under one lock. Git keeps no more of a mode than its x bit, so the rest is in a file beside it.
"""

import functools
import hashlib
import json
import os
import shutil
import stat
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from treadle.workspace.git import Git, GitError, checkout_of, joined, locked, write_whole

MAX_FILE_BYTES = 20_000_000
TOO_LARGE = f"over {MAX_FILE_BYTES // 1_000_000} MB"
# These two count what is new to the store.
MAX_FILES = 200_000
MAX_BYTES = 2_000_000_000
MAX_LISTING_SECONDS = 30
# Git may compare whole seconds, so it can miss a second change this soon after the first.
RACY_SECONDS = 1.1
ALWAYS_IGNORED = ("__pycache__/", "node_modules/")
EMPTY_BLOB = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
# These outrank any .gitattributes, so bytes are stored as they are.
ATTRIBUTES = "* -text -eol -filter -ident -working-tree-encoding !diff\n"
CONFIG = {
    "core.looseCompression": "1",
    "core.fsync": "loose-object",
    "core.fsyncMethod": "batch",
    "core.protectNTFS": "false",
}
# With these, git streams every file into one pack instead of making and syncing an object for each.
PACKING = {"core.bigFileThreshold": "1", "pack.compression": "1"}
PACK_FROM_FILES = 500
# With this, git writes only the entries that have changed, and not the whole index twice over.
# Git touches the shared part that is in use, and would keep the others for two weeks.
SPLITTING = {"core.splitIndex": "true", "splitIndex.sharedIndexExpire": "10.minutes.ago"}
# The time to write one pack grows with the square of its files.
FILES_PER_PACK = 5000

Hidden = Callable[[str], bool]


class Snapshot(Struct, frozen=True):
    tree: str
    # Names the record of modes and of what was left out.
    facts: str


class Facts(Struct):
    # The commonest mode, less its x bits, and those that differ. A folder's name ends in "/".
    usual: int
    modes: dict[str, int]
    # The files that were left out, each with the reason.
    skipped: dict[str, str]

    def usual_mode(self, executable: bool) -> int:
        return self.usual | (self.usual & 0o444) >> 2 if executable else self.usual


class Store(Struct, frozen=True):
    path: Path
    # Paths count from `top`, whose ignore files apply. Only what is in `folder` is recorded.
    top: Path
    folder: Path

    @property
    def git(self) -> Git:
        """For reading what is stored, which needs neither the lock nor the folder."""
        env = {"GIT_DIR": str(self.path), "GIT_CONFIG_GLOBAL": os.devnull}
        return Git(self.path, env | {"GIT_CONFIG_NOSYSTEM": "1"}, CONFIG)

    def git_in(self, folder: Path) -> Git:
        return replace(self.git, folder=folder).with_env(GIT_WORK_TREE=str(folder))

    @contextmanager
    def locked(self) -> Iterator[Git]:
        with locked(self.path / "lock") as lock:
            # Whoever made this held our lock too, and so is dead.
            (self.path / "index.lock").unlink(missing_ok=True)
            if not (self.path / "info/attributes").exists():
                _create(self, lock)
            yield replace(self.git_in(self.top), locks=(lock,))

    def facts(self, snapshot: Snapshot) -> Facts:
        if not (self.path / "refs/snapshots" / snapshot.tree).exists():
            raise GitError("the snapshot is not in this home: `treadle gc` may have freed it")
        return Facts(**json.loads((self.path / "facts" / snapshot.facts).read_bytes()))


def store_for(home: Path, folder: Path) -> Store:
    top = checkout_of(folder) or folder
    store = store_at(home, top, folder)
    if top != folder:
        with store.locked() as git:
            # A checkout that ignores the folder, as one of dotfiles may, has no say in it.
            if git.text("check-ignore", "--no-index", f"{folder}/", ok=(0, 1)):
                return store_at(home, folder, folder)
    return store


def store_at(home: Path, top: Path, folder: Path) -> Store:
    name = hashlib.sha256(os.fsencode(f"{top}\0{folder}")).hexdigest()[:16]
    return Store(home.resolve() / "snapshots" / name, top, folder)


def _create(store: Store, lock: int) -> None:
    for stale in store.path.glob("*.lock"):
        stale.unlink()
    replace(store.git, locks=(lock,)).run("init", "--quiet", "--bare", "--template=")
    write_whole(store.path / "info/exclude", "\n".join(ALWAYS_IGNORED))
    write_whole(store.path / "info/attributes", ATTRIBUTES)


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
    just those files need be recorded: compare the result with a snapshot of the same paths.
    Call it through `git.interruptible`.
    """
    return _take_whole(store, lambda path: hidden(path) or left_out(path))


def _take_whole(store: Store, hidden: Hidden) -> Snapshot:
    if store.folder in (Path.home().resolve(), Path("/")):
        raise GitError(f"{store.folder} holds far more than a project")
    try:
        return _take(store, hidden)
    except GitError as error:
        if "index file" not in error.message:
            raise
    # Git does not sync its index, so a power cut can tear it.
    with store.locked():
        _forget_index(store)
    return _take(store, hidden)


def _forget_index(store: Store) -> None:
    for each in (store.path / "cache", store.path / "index", *store.path.glob("sharedindex*")):
        each.unlink(missing_ok=True)


def _take(store: Store, hidden: Hidden) -> Snapshot:
    with store.locked() as git:
        began = time.time()
        cache = _read_cache(store)
        resolve = functools.cache(os.path.realpath)
        found = {p: status_of(store.top, p, resolve) for p in _candidates(store, git, cache)}
        present = {path: status for path, status in found.items() if status}
        skipped = {
            path: reason
            for path, status in present.items()
            if (reason := _reason_to_skip(os.path.join(store.top, path), status, hidden))
        }
        kept = {path: status for path, status in present.items() if path not in skipped}
        if sum(status.st_size for status in kept.values()) > MAX_BYTES:
            raise GitError(f"{store.folder} has over {MAX_BYTES:,} bytes that are not ignored")

        facts = _facts(store.top, cache, found.keys(), kept, skipped)
        recent = [path for path, status in kept.items() if status.st_ctime > began - RACY_SECONDS]
        # This goes first: once the index is written, git no longer reports these files.
        write_whole(store.path / "cache", json.dumps({**asdict(facts), "recent": recent}))
        if gone := found.keys() - kept.keys():
            git.run("update-index", "-z", "--force-remove", "--stdin", input=joined(gone))
        _add(git, sorted(kept))
        return _keep(store, git.text("write-tree"), facts)


def _add(git: Git, paths: list[str]) -> None:
    git = replace(git, config=CONFIG | (PACKING if len(paths) > PACK_FROM_FILES else SPLITTING))
    for start in range(0, len(paths), FILES_PER_PACK):
        batch = joined(paths[start : start + FILES_PER_PACK])
        git.run("update-index", "-z", "--add", "--remove", "--replace", "--stdin", input=batch)


def _read_cache(store: Store) -> dict[str, Any]:
    try:
        return dict(json.loads((store.path / "cache").read_bytes()))
    except (FileNotFoundError, ValueError):
        (store.path / "index").unlink(missing_ok=True)
        return {}


def _candidates(store: Store, git: Git, cache: dict[str, Any]) -> set[str]:
    """The paths that may differ from the index."""
    with ThreadPoolExecutor(1) as pool:
        changed = pool.submit(git.fields, "diff-files", "-z", "--name-only")
        paths = {*_new_files(store, git), *changed.result(), *cache.get("recent", ())}
    paths |= {*_tracked_though_ignored(store, git), *cache.get("skipped", ())}
    # Git lists only the name of a repository within, unless the index has something inside it.
    entered: set[str] = set()
    while inner := {path for path in paths if path.endswith("/")} - entered:
        entered |= inner
        marks = [f"{path}.treadle-mark" for path in inner]
        entries = joined(f"100644 {EMPTY_BLOB}\t{mark}" for mark in marks)
        git.run("update-index", "-z", "--replace", "--index-info", input=entries)
        paths |= {*marks, *_new_files(store, git)}
    return paths - entered


def _new_files(store: Store, git: Git) -> list[str]:
    options = []
    if (private := _in_their_repository(store, "info/exclude")).is_file():
        options.append(f"--exclude-from={private}")
    listing = ("ls-files", "-z", "--others", "--exclude-standard", *options, *_scope(store))
    paths = git.fields(*listing, seconds=MAX_LISTING_SECONDS)
    if len(paths) > MAX_FILES:
        raise GitError(f"{store.folder} has over {MAX_FILES:,} files that are not ignored")
    return paths


def _tracked_though_ignored(store: Store, git: Git) -> list[str]:
    theirs, ours = _in_their_repository(store, "index"), store.path / "index"
    if not theirs.is_file() or (ours.exists() and ours.stat().st_mtime > theirs.stat().st_mtime):
        return []
    reader = git.with_env(GIT_INDEX_FILE=str(theirs))
    listing = ("ls-files", "-z", "--cached", "--ignored", "--exclude-standard", *_scope(store))
    # A split or sparse index cannot be read apart from its repository.
    return reader.fields(*listing, ok=(0, 128))


def _in_their_repository(store: Store, name: str) -> Path:
    folder = store.top / ".git"
    if folder.is_file():
        folder = store.top / os.fsdecode(folder.read_bytes()).removeprefix("gitdir:").strip()
    # A worktree has an index of its own, and shares the rest.
    shared = name != "index" and folder.parent.name == "worktrees"
    return (folder.parents[1] if shared else folder) / name


def _scope(store: Store) -> list[str]:
    home, scope = store.path.parents[1], [f":(literal){store.folder.relative_to(store.top)}"]
    if home.is_relative_to(store.folder):
        scope.append(f":(exclude,literal){home.relative_to(store.top)}")
    return ["--", *scope]


def status_of(
    top: Path, path: str, resolve: Callable[[str], str] = os.path.realpath
) -> os.stat_result | None:
    """None for anything but a file or a link that is reached through no link."""
    full = f"{top}/{path}"
    with suppress(OSError):
        status, parent = os.lstat(full), os.path.dirname(full)
        is_file = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
        if is_file and resolve(parent) == parent:
            return status
    return None


def _reason_to_skip(path: str, status: os.stat_result, hidden: Hidden) -> str | None:
    if status.st_size > MAX_FILE_BYTES:
        return TOO_LARGE
    if stat.S_ISLNK(status.st_mode):
        return None
    if hidden(path):
        return "a rule denies reading it"
    return None if os.access(path, os.R_OK) else "it cannot be read"


def _facts(
    top: Path,
    cache: dict[str, Any],
    looked_at: Iterable[str],
    kept: dict[str, os.stat_result],
    skipped: dict[str, str],
) -> Facts:
    modes = {path: stat.S_IMODE(s.st_mode) for path, s in kept.items() if stat.S_ISREG(s.st_mode)}
    commonest = Counter(mode & 0o666 for mode in modes.values()).most_common(1) or [(0o644, 0)]
    facts = Facts(cache.get("usual", commonest[0][0]), cache.get("modes", {}), skipped)
    for parent in {os.path.dirname(path) for path in kept}:
        for folder in (Path(parent), *Path(parent).parents)[:-1]:
            with suppress(OSError):
                modes[f"{folder}/"] = stat.S_IMODE((top / folder).stat().st_mode)
    for path in (*looked_at, *modes):
        facts.modes.pop(path, None)
    facts.modes |= {p: m for p, m in modes.items() if m != facts.usual_mode(bool(m & stat.S_IXUSR))}
    return facts


def _keep(store: Store, tree: str, facts: Facts) -> Snapshot:
    """Both files are written anew, since `prune` goes by their age."""
    text = json.dumps(asdict(facts), sort_keys=True)
    name = hashlib.sha256(text.encode()).hexdigest()[:32]
    write_whole(store.path / "facts" / name, text)
    write_whole(store.path / "refs/snapshots" / tree, f"{tree}\n")
    return Snapshot(tree, name)


def drop(store: Store, snapshots: Iterable[Snapshot], *, keep: Iterable[Snapshot] = ()) -> None:
    """Frees these snapshots. Sessions that saw the same files share one: `keep` theirs."""
    with store.locked():
        for tree in {each.tree for each in snapshots} - {each.tree for each in keep}:
            (store.path / "refs/snapshots" / tree).unlink(missing_ok=True)


def prune(
    home: Path, before: float, *, keep: Iterable[Snapshot] = (), dry_run: bool = False
) -> int:
    """Frees the snapshots last taken before that time, except `keep`, and returns how many."""
    count, kept = 0, {name for each in keep for name in (each.tree, each.facts)}
    for path in sorted(home.glob("snapshots/*")):
        store = Store(path, path, path)
        with store.locked() as git:
            refs = list(path.glob("refs/snapshots/*"))
            old = [ref for ref in refs if ref.stat().st_mtime < before]
            stale = [each for each in path.glob("facts/*") if each.stat().st_mtime < before]
            old, stale = ([each for each in all if each.name not in kept] for all in (old, stale))
            count += len(old)
            if dry_run:
                continue
            for each in (*old, *stale):
                each.unlink()
            if len(old) == len(refs):
                _forget_index(store)
                for objects in path.glob("objects/*"):
                    shutil.rmtree(objects)
            elif old:
                git.run("repack", "-a", "-d", "-n", "--window=0", "--no-write-bitmap-index")
                git.run("prune", "--expire=now")
    return count
