"""Takes a snapshot by bringing the cache of the last one up to date with the folder."""

import os
import stat
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path

from treadle.workspace import disposable
from treadle.workspace.folder_scan import (
    Listing,
    files_only_in,
    has_stamp,
    listing_of,
    names_in,
    stamp_of,
)
from treadle.workspace.git import FOLDER
from treadle.workspace.locks import raise_if_cancelled
from treadle.workspace.snapshots import large_files, limits
from treadle.workspace.snapshots.cache import SnapshotCache, StoreIndex
from treadle.workspace.snapshots.store import (
    LargeEntry,
    Metadata,
    SnapshotStore,
    folders_above,
    is_file,
    kind_of,
)
from treadle.workspace.snapshots.users_index import UsersIndex

# Git may compare whole seconds, so it can miss a second change this soon after the first.
RACY_SECONDS = 1.1
# Looking at this many files costs less than starting git to do so.
FEW_FILES = 1000

PathFilter = Callable[[str], bool]
Statuses = dict[str, os.stat_result]


class IncrementalSnapshot:
    def __init__(
        self,
        store: SnapshotStore,
        cache: SnapshotCache,
        hidden: PathFilter,
        rules: str,
        left_out: PathFilter,
    ) -> None:
        self._store, self._cache, self._seen = store, cache, cache.read()
        self._hidden, self._rules, self._left_out = hidden, rules, left_out
        self._meta, self._theirs = self._seen.facts, UsersIndex(store)
        self._top = os.path.join(store.top, "")
        self._root = os.path.join(store.folder, "").removeprefix(self._top)
        self._is_first, self._began = not self._meta.tree, time.time()
        self._excess = set[str]()
        self._file_count = _count_files(self._seen.folders)

    def take(self) -> Metadata:
        seen = self._seen
        was, resort = seen.folders, self._rules_changed()
        was_private = seen.ignored | seen.hidden
        with ThreadPoolExecutor(2) as pool:
            seeding = pool.submit(copy_context().run, self._seed) if self._is_first else None
            asked = [pool.submit(each.stale) for each in self._left_to_git(was_private)]
            self._walk(resort)
            doubted = self._doubted()
            stale = {path for each in asked for path in each.result()}
            new, gone = self._differences(was)
            touched = (*new, *gone, *stale, *doubted)
            if not resort and any(path.endswith(".gitignore") for path in touched):
                self._walk(resort := True)
                new, gone = self._differences(was)
            found = self._statuses(new)
            self._shed(found, was)
            self._sort(found, resort)
            moved = {p for p in was_private ^ (seen.ignored | seen.hidden) if p not in found}
            changed = stale | doubted | moved
            found |= self._statuses(path for path in changed - gone if path not in found)
            gone |= {path for path in changed if path not in found}
            self._forget(gone, found)
            self._note_modes(found)
            seeded = self._trusted(found, *seeding.result()) if seeding else set()
        # Git reads a file again only if it sees a change, or has no entry for it.
        self._record(found, seeded, gone | moved | (doubted - stale), was_private)
        self._note_folders(was)
        self._cache.write(seen)
        return self._meta

    def _left_to_git(self, private: set[str]) -> list[StoreIndex]:
        """Picks the indexes that may have a file which we do not watch."""
        watched, cache = self._seen.watched, self._cache
        if self._is_first or len(watched) == self._file_count:
            return []
        return [cache.public] if watched.keys() >= private else [cache.public, cache.private]

    def _to_watch(self, files: Statuses) -> Collection[str]:
        """Picks the files that we watch ourselves: where they are few all, and else the recent."""
        seen, recent = self._seen, self._began - RACY_SECONDS
        if not files or self._file_count <= FEW_FILES:
            return files
        has_few_private = len(seen.ignored) + len(seen.hidden) <= FEW_FILES
        private = seen.ignored | seen.hidden if has_few_private else ()
        return {path for path, s in files.items() if s.st_ctime > recent or path in private}

    def _seed(self) -> tuple[dict[str, int], int]:
        return self._theirs.seed(self._cache.public.path, self._cache.public.stale)

    def _trusted(self, found: Statuses, sizes: dict[str, int], written: int) -> set[str]:
        """Keeps and returns the sound entries from the user's index, and takes out the others."""
        trusted = {
            path
            for path, status in found.items()
            if sizes.get(path) == status.st_size <= limits.MAX_FILE_BYTES
            and status.st_ctime_ns < written
        }
        trusted -= self._seen.hidden
        self._cache.public.remove(sizes.keys() - trusted)
        return trusted

    def _rules_changed(self) -> bool:
        """Whether any file may have become private, or ceased to be."""
        seen, theirs = self._seen, self._theirs
        before = (seen.rules, seen.tracked_digest, seen.outer_rules)
        if (index := _stamp_at(theirs.path)) != seen.their_index or not index:
            seen.their_index, seen.excludes_file = index, theirs.excludes_file()
            if (digest := theirs.tracked_digest()) != seen.tracked_digest:
                seen.tracked_digest, seen.tracked_folders = digest, theirs.tracked_folders()
        seen.outer_rules = list(map(_stamp_at, theirs.outer_rules(seen.excludes_file)))
        return before != (self._rules, seen.tracked_digest, seen.outer_rules) or "" in before[2]

    def _walk(self, resort: bool) -> None:
        """Lists every folder but the disposable. Of one that is too large, only its folders."""
        seen, meta, top = self._seen, self._meta, self._top
        known, tracked = seen.folders, set(seen.tracked_folders)
        settled = set() if resort else set(meta.disposable)
        heavy = tuple(path for path, each in meta.large.items() if each.kind == FOLDER)
        home = os.path.join(self._store.home, "").removeprefix(top)
        folders, meta.disposable = dict[str, Listing](), []
        meta.skipped = {path: why for path, why in meta.skipped.items() if path[-1] != "/"}
        pending, suspects, cleared = [self._root], list[str](), {self._root}
        while pending or suspects:
            if not pending:
                ignored = self._theirs.ignored(suspects, seen.excludes_file)
                meta.disposable += ignored
                pending, suspects = [path for path in suspects if path not in ignored], []
                cleared.update(pending)
                continue
            folder = pending.pop()
            if folder in settled and os.path.basename(folder[:-1]) in disposable.TOOLS_FOLDERS:
                meta.disposable.append(folder)
                continue
            last = None if resort and folder.startswith(heavy) else known.get(folder)
            try:
                listing = listing_of((top + folder)[:-1], last)
            except OSError as error:
                if folder == self._root:
                    raise
                if isinstance(error, PermissionError):
                    meta.skipped[folder] = limits.UNREADABLE
                continue
            is_fresh = resort or listing is not last
            # What has been kept stays kept, whatever marker a command puts beside it.
            is_kept = folder in tracked or (last and (last.files or last.folders))
            may_be = is_fresh and not (is_kept or folder in cleared or folder.startswith(heavy))
            if may_be and _looks_disposable(top + folder, listing):
                (meta.disposable if folder in settled else suspects).append(folder)
                continue
            folders[folder] = listing
            if is_fresh and folder.startswith(heavy):
                folders[folder] = self._only_tracked(folder, listing)
            inner = (f"{folder}{name}/" for name in names_in(listing.folders) if name != ".git")
            pending += [path for path in inner if path != home]
        if folders != known:
            seen.folders, self._file_count = folders, _count_files(folders)

    def _differences(self, was: dict[str, Listing]) -> tuple[list[str], set[str]]:
        if (now := self._seen.folders) is was:
            return [], set()
        return files_only_in(now, was), set(files_only_in(was, now))

    def _statuses(self, paths: Iterable[str]) -> Statuses:
        found, top = {}, os.open(self._top, os.O_RDONLY)
        try:
            for path in paths:
                try:
                    status = os.lstat(path, dir_fd=top)
                except OSError:
                    continue
                if is_file(status):
                    found[path] = status
        finally:
            os.close(top)
        return found

    def _doubted(self) -> set[str]:
        """Finds the watched files that may have changed, and leaves the settled ones to git."""
        seen, meta, watched = self._seen, self._meta, self._seen.watched
        statuses, quiet = self._statuses(watched), self._began - limits.QUIET_SECONDS
        same = {path for path, s in statuses.items() if has_stamp(s, watched[path])}
        for path in meta.skipped.keys() & statuses.keys():
            if meta.skipped[path] == limits.TOO_BUSY and statuses[path].st_ctime < quiet:
                seen.spent.pop(path, None)
                same.discard(path)
        doubted = watched.keys() - same
        for path in same.difference(self._to_watch(statuses), meta.large, meta.skipped):
            del watched[path]
        return doubted

    def _shed(self, found: Statuses, was: dict[str, Listing]) -> None:
        """Drops the heaviest folders from the new files until they fit, and marks heavy files."""
        seen = self._seen
        if not found:
            return
        room = max(large_files.free_bytes(self._store), limits.MAX_FILE_BYTES)
        allowed = min(limits.MAX_BYTES, room)
        if len(found) <= limits.MAX_FILES and sum(s.st_size for s in found.values()) <= allowed:
            return
        tracked = self._theirs.tracked
        sizes = {
            path: status.st_size
            for path, status in found.items()
            if status.st_size <= limits.MAX_COPIED_FILE_BYTES and path not in tracked
        }
        counts = Counter(folder for path in tracked for folder in folders_above(path))

        def may_go(folder: str) -> bool:
            is_new = not (folder in was or self._root.startswith(folder))
            return is_new and counts[folder] <= limits.MAX_PLACEHOLDERS

        self._excess = limits.excess(sizes, allowed, may_go)
        heavy = tuple(path for path in self._excess if path.endswith("/"))
        ignored = self._theirs.ignored(heavy, seen.excludes_file)
        self._meta.large |= {path: LargeEntry(FOLDER, "", path in ignored) for path in heavy}
        for path in [path for path in found if path.startswith(heavy) and path not in tracked]:
            del found[path]
        for path in [path for path in seen.folders if path.startswith(heavy)]:
            seen.folders[path] = self._only_tracked(path, seen.folders[path])
        self._file_count = _count_files(seen.folders)

    def _only_tracked(self, folder: str, listing: Listing) -> Listing:
        names = names_in(listing.files) if folder in self._seen.tracked_folders else ()
        tracked = (name for name in names if folder + name in self._theirs.tracked)
        return listing._replace(files="/".join(tracked))

    def _sort(self, new: Collection[str], resort: bool) -> None:
        """Finds which files are private."""
        seen, top = self._seen, self._top
        paths = new
        if resort and not self._is_first:
            paths, seen.ignored = set(files_only_in(seen.folders, {})), set()
        seen.ignored |= self._theirs.ignored(paths, seen.excludes_file)
        if seen.rules != self._rules:
            seen.rules, seen.hidden, new = self._rules, set(), paths
        seen.hidden.update([path for path in new if self._hidden(top + path)])

    def _forget(self, gone: set[str], found: Statuses) -> None:
        seen, meta = self._seen, self._meta
        seen.ignored -= gone
        seen.hidden -= gone
        for path in gone:
            seen.spent.pop(path, None)
        for path in () if self._is_first else (*gone, *found):
            for table in (seen.watched, meta.modes, meta.skipped, meta.large):
                table.pop(path, None)

    def _note_modes(self, found: Statuses) -> None:
        modes = {path: s.st_mode & 0o7777 for path, s in found.items() if stat.S_ISREG(s.st_mode)}
        if self._is_first and modes:
            self._meta.usual = Counter(modes.values()).most_common(1)[0][0] & 0o666
        self._meta.set_modes(modes.items())

    def _record(
        self, found: Statuses, seeded: set[str], outdated: set[str], was_private: set[str]
    ) -> None:
        seen, meta, cache = self._seen, self._meta, self._cache
        sides: dict[bool, list[str]] = {False: [], True: []}
        seen.watched |= {path: stamp_of(found[path]) for path in self._to_watch(found)}
        for path in sorted(found.keys() - seeded, key=lambda path: found[path].st_size):
            raise_if_cancelled()
            status, private = found[path], path in seen.ignored or path in seen.hidden
            stamp, refusal = stamp_of(status), self._refusal(path)
            if self._left_out(self._top + path):
                meta.skipped[path] = limits.OWN_OUTPUT
            elif not record_large_file(
                self._store, meta, path, status, private, refusal, seen.spent
            ):
                sides[private].append(path)
                continue
            seen.watched[path] = stamp
            outdated.add(path)
        cache.public.add(sides[False], without=outdated - was_private)
        cache.private.add(sides[True], without=outdated & was_private)
        if cache.public.changed or self._is_first:
            meta.tree = cache.public.tree()
        if cache.private.changed:
            meta.private_tree = cache.private.tree()

    def _refusal(self, path: str) -> str:
        if path in self._excess:
            return limits.TOO_LARGE
        is_busy = self._seen.spent.get(path, 0) > limits.MAX_RECOPIED_BYTES
        return limits.TOO_BUSY if is_busy else ""

    def _note_folders(self, was: dict[str, Listing]) -> None:
        meta, folders = self._meta, self._seen.folders
        for path, each in [(p, each) for p, each in meta.large.items() if each.kind == FOLDER]:
            del meta.large[path]
            if path in folders:
                inside = (inner for inner in folders if inner.startswith(path))
                if not each.id or any(folders[inner] != was.get(inner) for inner in inside):
                    with suppress(OSError):
                        each = each._replace(id=large_files.fingerprint(self._store.top / path))
                meta.large[path] = each
                meta.skipped[path] = self._why_heavy(path, each)
        meta.disposable.sort()
        unseen = tuple(path for path in meta.skipped if path.endswith("/"))
        seen = {
            p: each for p, each in folders.items() if p != self._root and not p.startswith(unseen)
        }
        meta.empty = sorted(path for path, each in seen.items() if not each.files + each.folders)
        meta.modes = {path: mode for path, mode in meta.modes.items() if path[-1] != "/"}
        meta.set_modes((path, each.mode) for path, each in seen.items())

    def _why_heavy(self, path: str, folder: LargeEntry) -> str:
        chain = (*folders_above(path), path)
        if any(disposable.holds_dependencies(self._store.top / each) for each in chain):
            return limits.BUILT
        for each in chain if folder.private else ():
            outer, _, name = each[:-1].rpartition("/")
            beside = self._seen.folders.get(outer and f"{outer}/")
            if beside and disposable.is_likely_built(name, names_in(beside.files)):
                return limits.BUILT
        return limits.TOO_LARGE


def record_large_file(
    store: SnapshotStore,
    meta: Metadata,
    path: str,
    status: os.stat_result,
    private: bool,
    refusal: str,
    spent: dict[str, int],
) -> bool:
    """Records a file that is too large or unreadable for a tree. Returns False for any other."""
    full, size = store.top / path, status.st_size
    if stat.S_ISLNK(status.st_mode):
        return False
    if size > limits.MAX_COPIED_FILE_BYTES:
        refusal = limits.TOO_LARGE
    elif not os.access(full, os.R_OK):
        refusal = limits.UNREADABLE
    elif size <= large_files.CHUNK_BYTES and not refusal:
        return False
    elif size <= limits.MAX_FILE_BYTES and not (private or refusal):
        if size < large_files.free_bytes(store):
            return False
        refusal = limits.NO_SPACE
    with suppress(FileNotFoundError):
        if copied := None if refusal else large_files.copy(store, full):
            meta.large[path] = LargeEntry(kind_of(status), copied[0], private)
            spent[path] = spent.get(path, 0) + copied[1]
        else:
            meta.large[path] = LargeEntry(kind_of(status), large_files.fingerprint(full), private)
            meta.skipped[path] = refusal or limits.NO_SPACE
    return True


def _count_files(folders: dict[str, Listing]) -> int:
    listed = [f"/{each.files}/" for each in folders.values() if each.files]
    names = "".join(listed)
    return names.count("/") - len(listed) - names.count("/.git/")


def _looks_disposable(folder: str, listing: Listing) -> bool:
    holds = names_in(listing.files) + names_in(listing.folders)
    parent, name = os.path.split(folder[:-1])
    marker = f"{parent}/{disposable.VENV_MARKER}"
    in_venv = name in disposable.VENV_FOLDERS and os.path.exists(marker)
    return disposable.is_disposable(name, holds, in_venv=in_venv)


def _stamp_at(path: Path) -> str:
    try:
        return stamp_of(os.stat(path))
    except OSError:
        return "none"
