"""Records what is in the git folders now, by copying or linking what is new into the archive.

Whatever it cannot keep is named by `protected_paths`, for the sandbox to guard.
"""

import os
import random
import shutil
import stat
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from treadle.util.untrusted import read_regular
from treadle.workspace.folder_scan import stamp_of
from treadle.workspace.git import CHUNK_BYTES
from treadle.workspace.git_state import disk, objects, scan
from treadle.workspace.git_state.archive import FOLDER, Archive, File, Repository, archive_of
from treadle.workspace.git_state.scan import Listing
from treadle.workspace.locks import raise_if_cancelled
from treadle.workspace.snapshots import SnapshotStore, is_too_wide

# Each is a mount, or a rule in Seatbelt's profile. Beyond this, their folder stands for them.
MAX_GUARDED_FILES = 100
# Beyond this, a record looks for overwritten objects in a sample, and `mend` looks at them all.
MAX_CHECKED_OBJECTS = 1000
SAMPLE_OF_OBJECTS = 50
# A smaller pack is copied, which takes no time and leaves `git gc` free to replace it.
LARGE_PACK_BYTES = 16_000_000
# For each kind in one repository: new packs, new loose objects, LFS's new objects, other files.
MAX_COPY_BYTES = 2_000_000_000
MAX_FILE_BYTES = 500_000_000
SPARE_DISK_BYTES = 200_000_000
# More files than this are not synced one by one. Git syncs no loose object either.
MAX_SYNCED_FILES = 32


class FolderState(Struct):
    """What a record found in a git folder, with each file's stamp."""

    files: dict[str, tuple[str, File]] = {}
    objects: dict[str, str] = {}
    # Each folder of loose objects.
    fanout: dict[str, str] = {}
    damaged: list[str] = []
    # No copy of these is safe from a command that writes to them.
    exposed: list[str] = []


class LastCapture(Struct):
    id: str = ""
    confined: bool = True
    # A git folder stays here when it is gone, since nothing else may lead to it any more.
    seen: dict[str, FolderState] = {}
    present: list[str] = []


def record(store: SnapshotStore, confined: bool) -> str:
    """Records the state of git's folders, and returns its id, or "" if there never were any.

    `confined` says that the next command cannot write to what `protected_paths` names. Raises
    `OSError` if the store cannot be written.
    """
    if not is_covered(store):
        return ""
    with archive_of(store).locked():
        return record_locked(store, confined, thorough=False).id


def unshare(store: SnapshotStore) -> None:
    """Replaces the links to git's files with copies, before a command that is not confined."""
    if any(seen.exposed for seen in read_cache(archive_of(store)).seen.values()):
        record(store, confined=False)


@lru_cache(256)
def is_covered(store: SnapshotStore) -> bool:
    """Whether it is recorded. Our worktrees are not: their commands have a private git folder."""
    return not store.folder.is_relative_to(store.home / "worktrees")


def record_locked(
    store: SnapshotStore, confined: bool | None = None, *, thorough: bool = True
) -> LastCapture:
    archive = archive_of(store)
    old = read_cache(archive)
    try:
        new = _record(store, old, old.confined if confined is None else confined, thorough)
        if new != old or not archive.guarded.exists():
            disk.write(archive.cache, disk.to_json(new), sync=False)
            disk.write(archive.guarded, disk.to_json(_guarded(new)), sync=False)
    except OSError:
        archive.guarded.unlink(missing_ok=True)
        raise
    return new


def protected_paths(store: SnapshotStore) -> list[Path]:
    """Lists what a confined command must not write: all of git's, if it cannot be recorded."""
    if not is_covered(store):
        return []
    archive = archive_of(store)
    with suppress(OSError, ValueError):
        return [Path(path) for path in disk.from_json(archive.guarded.read_bytes(), list[str])]
    try:
        with archive.locked():
            paths = _guarded(record_locked(store))
    except OSError:
        paths = [*scan.own_folders(store.folder), *scan.search(store.folder, store.home)]
    return [Path(path) for path in paths]


def read_cache(archive: Archive) -> LastCapture:
    try:
        cache = _decoded(archive.cache.read_bytes())
    except (FileNotFoundError, ValueError):
        return LastCapture()
    if archive.guarded.exists():
        return cache
    unknown = {folder: FolderState() for folder in cache.seen}
    return LastCapture(confined=cache.confined, seen=unknown)


@lru_cache(maxsize=4)
def _decoded(content: bytes) -> LastCapture:
    return disk.from_json(content, LastCapture)


def _record(store: SnapshotStore, old: LastCapture, confined: bool, thorough: bool) -> LastCapture:
    archive = archive_of(store)
    nested = [] if is_too_wide(store.folder) else scan.search(store.folder, store.home)
    trusted = {f: s.fanout for f, s in old.seen.items() if not thorough and _seems_whole(f, s)}
    found = scan.scan([*old.seen, *scan.own_folders(store.folder), *nested], trusted)
    # A process that started before a pack was there can write to it, whatever later ones can.
    may_link = confined and not archive.cache.exists()
    seen = {folder: FolderState() for folder in old.seen}
    for folder, scanned in found.items():
        copier = FolderCopier(archive, folder, old.seen.get(folder))
        copier.keep_files(scanned.files)
        copier.keep_objects(scanned.objects, scanned.unchanged, may_link=may_link)
        copier.seen.fanout = scanned.fanout
        if not confined:
            copier.unshare(scanned.objects)
        seen[folder] = copier.seen
    present = sorted(found)
    if (seen, present) == (old.seen, old.present) and (not seen or archive.touch(old.id)):
        return LastCapture(old.id, confined, seen, present)
    state = {folder: _repository(seen[folder]) for folder in present}
    return LastCapture(archive.save(state), confined, seen, present)


def is_sampled(seen: FolderState) -> bool:
    return len(seen.objects) > MAX_CHECKED_OBJECTS


def _seems_whole(folder: str, seen: FolderState) -> bool:
    if not is_sampled(seen):
        return False
    try:
        sample = random.sample(list(seen.objects), min(SAMPLE_OF_OBJECTS, len(seen.objects)))
        stamps = {name: stamp_of(os.lstat(f"{folder}/{name}")) for name in sample}
    except OSError:
        return False
    return all(mark and mark == seen.objects[name] for name, mark in stamps.items())


def _repository(seen: FolderState) -> Repository:
    files = {name: seen.files[name][1] for name in sorted(seen.files)}
    return Repository(files, sorted(seen.objects.keys() - seen.damaged), seen.damaged)


def _guarded(cache: LastCapture) -> list[str]:
    paths = set()
    for folder, seen in cache.seen.items():
        for name in seen.exposed:
            if objects.is_packed(name) and len(seen.exposed) <= MAX_GUARDED_FILES:
                # Without its index, a pack that `git gc` could not remove would be litter.
                paths |= {f"{folder}/{name.rpartition('.')[0]}.{end}" for end in ("pack", "idx")}
            elif objects.is_packed(name) or name.startswith("lfs/objects/"):
                paths.add("/".join([folder, *name.split("/")[:2]]))
            else:
                paths.add(f"{folder}/{name.partition('/')[0]}")
    return sorted(paths)


class FolderCopier:
    """Copies what is new in one git folder into the archive, or links it, or notes it exposed."""

    def __init__(self, archive: Archive, folder: str, was: FolderState | None) -> None:
        self._archive, self._folder = archive, folder
        self._pool = archive.pool(folder)
        self._was, self._is_new = was or FolderState(), was is None
        self.seen = FolderState()

    def _fits(self, size: int) -> bool:
        if size < LARGE_PACK_BYTES:
            return True
        free = shutil.disk_usage(self._archive.path).free - SPARE_DISK_BYTES
        return size <= min(MAX_COPY_BYTES, free)

    def keep_files(self, listing: Listing) -> None:
        new, total, copied = {}, 0, 0
        for name, status in listing.items():
            mark = stamp_of(status)
            if stat.S_ISDIR(status.st_mode):
                self.seen.files[name] = "", File(stat.S_IFDIR)
            elif mark and (known := self._was.files.get(name)) and known[0] == mark:
                self.seen.files[name] = known
                total += status.st_size
            elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                new[name] = mark
        for name in sorted(new, key=lambda name: listing[name].st_size):
            raise_if_cancelled()
            status, path = listing[name], Path(self._folder, name)
            copied += (size := status.st_size)
            is_over = size > MAX_FILE_BYTES or total + copied > MAX_COPY_BYTES
            if (is_over and not disk.GITS_OWN.fullmatch(name)) or not self._fits(size):
                self.seen.files[name] = "", File(status.st_mode)
                self.seen.exposed.append(name)
                continue
            try:
                is_link = stat.S_ISLNK(status.st_mode)
                content = os.fsencode(os.readlink(path)) if is_link else read_regular(path)
            except OSError:
                continue
            digest = self._archive.keep(content, sync=len(new) <= MAX_SYNCED_FILES)
            self.seen.files[name] = new[name], File(status.st_mode, digest)

    def keep_objects(self, listing: Listing, unchanged: set[str], *, may_link: bool) -> None:
        """Keeps the new objects. The listing leaves out the `unchanged` folders of loose ones."""
        seen, was = self.seen, self._was
        if unchanged:
            cut = len("objects/00/")
            seen.objects = {n: mark for n, mark in was.objects.items() if n[:cut] in unchanged}
        damaged, exposed = set(was.damaged), set(was.exposed)
        seen.damaged += damaged & seen.objects.keys()
        seen.exposed += exposed & seen.objects.keys()
        new: dict[str, Listing] = {}
        has_pool = self._pool.exists()
        if has_pool and not was.objects:
            objects.unpack_bundle(self._pool)
        for name, status in listing.items():
            seen.objects[name] = mark = stamp_of(status)
            if mark and was.objects.get(name) == mark and name not in exposed:
                seen.damaged += [name] * (name in damaged)
                continue
            if name in was.objects and objects.is_loose(name):
                objects.unpack_bundle(self._pool)
            if not stat.S_ISREG(status.st_mode):
                seen.damaged.append(name)
            elif has_pool and os.path.lexists(f"{self._pool}/{name}"):
                self._compare(name, status)
            # A command can pack every object, and then damage the pack.
            elif not (self._is_new or name in exposed or objects.is_sound(self._folder, name)):
                seen.damaged.append(name)
            # A file that has another name could be written under that one.
            elif not (
                may_link and _is_large(name, status) and status.st_nlink == 1 and self._link(name)
            ):
                kind = "packs" if objects.is_packed(name) else name.partition("/")[0]
                new.setdefault(kind, {})[name] = status
        for each in new.values():
            self._copy(each)
        # Another workspace's store may be the one that has the link.
        shared = [n for n, s in listing.items() if s.st_nlink > 1 and _is_large(n, s)]
        seen.exposed, seen.damaged = sorted({*seen.exposed, *shared}), sorted(seen.damaged)

    def _compare(self, name: str, status: os.stat_result) -> None:
        """Checks an object against its copy. Git may have touched it, or encoded it anew."""
        path, kept = f"{self._folder}/{name}", self._pool / name
        if os.path.samestat(status, kept.lstat()):
            self.seen.exposed.append(name)
        elif not disk.are_equal(path, kept):
            if objects.is_sound(self._folder, name):
                disk.copy(path, kept)
            else:
                self.seen.damaged.append(name)

    def _link(self, name: str) -> bool:
        with suppress(OSError):
            (self._pool / name).parent.mkdir(parents=True, exist_ok=True)
            os.link(f"{self._folder}/{name}", self._pool / name, follow_symlinks=False)
            self.seen.exposed.append(name)
            return True
        return False

    def _copy(self, listing: Listing) -> None:
        fits = self._fits(sum(status.st_size for status in listing.values()))
        small = {n: s.st_size for n, s in listing.items() if s.st_size <= CHUNK_BYTES}
        # Git reads a sparse index only with its trees at hand.
        may_bundle = fits and self._is_new and "info/sparse-checkout" not in self.seen.files
        are_many = len(small) >= objects.BUNDLE_FROM_OBJECTS
        if may_bundle and are_many and objects.is_loose(min(small)):
            objects.write_bundle(self._pool, self._folder, small)
            listing = {name: status for name, status in listing.items() if name not in small}
        for name, status in listing.items():
            raise_if_cancelled()
            is_packed = objects.is_packed(name)
            if not (fits or (is_packed and not _is_large(name, status))):
                if not self._link(name):
                    self.seen.exposed.append(name)
                continue
            sync = is_packed or len(listing) <= MAX_SYNCED_FILES
            try:
                disk.copy(f"{self._folder}/{name}", self._pool / name, sync=sync)
            except (FileNotFoundError, PermissionError):
                del self.seen.objects[name]

    def unshare(self, listing: Listing) -> None:
        """Turns every store's links into copies, before a command that nothing holds back."""
        linked = [n for n in self.seen.exposed if n in listing]
        draft = self._archive.path / "unshared"
        for pool in self._archive.path.parents[1].glob(f"*/{FOLDER}/pools/{self._pool.name}"):
            shared = [name for name in linked if disk.is_file(pool / name, listing[name])]
            if self._fits(sum(listing[name].st_size for name in shared)):
                for name in shared:
                    disk.copy(pool / name, draft)
                    os.replace(draft, pool / name)


def _is_large(name: str, status: os.stat_result) -> bool:
    return status.st_size >= LARGE_PACK_BYTES and name.endswith(".pack")
