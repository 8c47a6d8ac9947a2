"""Keeps what is in the git folders now. Whatever it cannot keep, it names as out of reach."""

import os
import shutil
import stat
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from treadle.workspace.history import disk, objects, scanning
from treadle.workspace.history.archive import NAME, Archive, File, Repository
from treadle.workspace.history.scanning import Listing, Searched
from treadle.workspace.snapshots import Store

# A smaller pack is copied, which takes no time and leaves `git gc` free to replace it.
LARGE_PACK_BYTES = 16_000_000
# For what is new of each kind in one repository: packs, loose objects, LFS's objects, the rest.
MAX_COPY_BYTES = 2_000_000_000
MAX_FILE_BYTES = 500_000_000
SPARE_DISK_BYTES = 200_000_000
# Each is a mount, or a rule in Seatbelt's profile. Beyond this, their folder stands for them.
MAX_GUARDED_FILES = 100
# More small files than this are not synced one by one, as git does not sync its own.
MAX_SYNCED_FILES = 32


class Seen(Struct):
    """What the last record found in a git folder, with each file's stamp."""

    files: dict[str, tuple[int, File]] = {}
    objects: dict[str, int] = {}
    damaged: list[str] = []
    # No copy of these is safe from a command that writes to them.
    exposed: list[str] = []


class Cache(Struct):
    id: str = ""
    confined: bool = True
    # A git folder stays here when it is gone, since nothing else may lead to it any more.
    seen: dict[str, Seen] = {}
    searched: Searched = {}


def archive_of(store: Store) -> Archive:
    return Archive(store.path / NAME)


def home_of(store: Store) -> Path:
    return store.path.parents[1]


def record(store: Store, confined: bool) -> str:
    """The id of the state of git's folders now, or "" if there are none.

    `confined` says that the next command cannot write to what `out_of_reach` names. Raises
    `OSError` if the store cannot be written.
    """
    # A worktree of ours shares its repository with others, and its commands are kept out of it.
    if store.folder.is_relative_to(home_of(store) / "worktrees"):
        return ""
    with archive_of(store).locked():
        return record_locked(store, confined)


def record_locked(store: Store, confined: bool | None = None) -> str:
    archive = archive_of(store)
    old = _read_cache(archive)
    try:
        new = _record(store, old, old.confined if confined is None else confined)
        if new != old:
            disk.write(archive.path / "cache", disk.to_json(new), sync=False)
            disk.write(archive.path / "guarded", disk.to_json(_guarded(new)), sync=False)
    except OSError:
        (archive.path / "guarded").unlink(missing_ok=True)
        raise
    return new.id


def out_of_reach(store: Store) -> list[Path]:
    """What a confined command must not write. That is all of git's, if it cannot be recorded."""
    guarded = archive_of(store).path / "guarded"
    with suppress(OSError, ValueError):
        return [Path(path) for path in disk.from_json(guarded.read_bytes(), list[str])]
    try:
        with archive_of(store).locked():
            record_locked(store)
            paths = _guarded(_read_cache(archive_of(store)))
            disk.write(guarded, disk.to_json(paths), sync=False)
    except OSError:
        paths = _folders(store, scanning.search(store.folder, home_of(store), {}))
    return [Path(path) for path in paths]


def kept_objects(store: Store) -> Path | None:
    """A folder of objects, as git's alternates name one, with those that `record` has kept."""
    own = scanning.own_folders(store.folder)
    folder = archive_of(store).pool(own[-1]) / "objects" if own else None
    return folder if folder and folder.is_dir() else None


def _read_cache(archive: Archive) -> Cache:
    try:
        return disk.from_json((archive.path / "cache").read_bytes(), Cache)
    except (FileNotFoundError, ValueError, msgspec.ValidationError):
        return Cache()


def _folders(store: Store, searched: Searched) -> list[str]:
    nested = [f"{path}/.git" for path, (_, has_git, _) in searched.items() if has_git]
    return [*scanning.own_folders(store.folder), *nested]


def _record(store: Store, old: Cache, confined: bool) -> Cache:
    archive, now = archive_of(store), time.time_ns()
    # A home folder holds far more than a project, and no snapshot of it is taken either.
    is_vast = store.folder in (Path.home().resolve(), Path("/"))
    searched = {} if is_vast else scanning.search(store.folder, home_of(store), old.searched)
    found = scanning.scan([*old.seen, *_folders(store, searched)])
    seen = {folder: Seen() for folder in old.seen}
    for folder, (files, held) in found.items():
        was, keeper = old.seen.get(folder, Seen()), _Keeper(archive, folder, now)
        # A process that started before a pack was there can write to it, whatever later ones can.
        may_link = confined and not (archive.path / "states").exists()
        keeper.keep_files(files, was)
        keeper.keep_objects(held, was, may_link=may_link)
        if not confined:
            keeper.unshare(held)
        seen[folder] = keeper.seen
    state = {folder: _repository(seen[folder]) for folder in sorted(found)}
    return Cache(archive.save(state) if state else "", confined, seen, searched)


def _repository(seen: Seen) -> Repository:
    files = {name: seen.files[name][1] for name in sorted(seen.files)}
    return Repository(files, sorted(seen.objects.keys() - seen.damaged))


def _guarded(cache: Cache) -> list[str]:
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


class _Keeper:
    """Copies what is new in one git folder."""

    def __init__(self, archive: Archive, folder: str, now: int) -> None:
        self.archive, self.folder, self.now = archive, folder, now
        self.pool, self.seen = archive.pool(folder), Seen()

    def _fits(self, size: int) -> bool:
        if size < LARGE_PACK_BYTES:
            return True
        return size <= min(
            MAX_COPY_BYTES, shutil.disk_usage(self.archive.path).free - SPARE_DISK_BYTES
        )

    def keep_files(self, listing: Listing, was: Seen) -> None:
        new = {}
        for name, status in listing.items():
            mark = scanning.stamp(status, self.now)
            if stat.S_ISDIR(status.st_mode):
                self.seen.files[name] = 0, File(stat.S_IFDIR)
            elif mark and (known := was.files.get(name)) and known[0] == mark:
                self.seen.files[name] = known
            elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                new[name] = mark
        total = 0
        for name in sorted(new, key=lambda name: listing[name].st_size):
            status, path = listing[name], Path(self.folder, name)
            total += status.st_size
            if status.st_size > MAX_FILE_BYTES or not self._fits(total):
                self.seen.files[name] = 0, File(status.st_mode)
                self.seen.exposed.append(name)
                continue
            try:
                is_link = stat.S_ISLNK(status.st_mode)
                content = os.fsencode(os.readlink(path)) if is_link else disk.read(path)
            except OSError:
                continue
            digest = self.archive.keep(content, sync=len(new) <= MAX_SYNCED_FILES)
            self.seen.files[name] = new[name], File(status.st_mode, digest)

    def keep_objects(self, listing: Listing, was: Seen, *, may_link: bool) -> None:
        seen, unsure = self.seen, {*was.damaged, *was.exposed}
        new: dict[str, list[str]] = {}
        for name, status in listing.items():
            seen.objects[name] = mark = scanning.stamp(status, self.now)
            if mark and was.objects.get(name) == mark and name not in unsure:
                continue
            if not stat.S_ISREG(status.st_mode):
                seen.damaged.append(name)
            elif os.path.lexists(f"{self.pool}/{name}"):
                self._compare(name, status)
            elif not (may_link and _is_large_pack(name, status) and self._link_alone(name, status)):
                kind = "packs" if objects.is_packed(name) else name.partition("/")[0]
                new.setdefault(kind, []).append(name)
        for names in new.values():
            self._copy({name: listing[name] for name in names})
        # Another workspace's store may be the one that has the link.
        shared = [n for n, s in listing.items() if s.st_nlink > 1 and _is_large_pack(n, s)]
        seen.exposed, seen.damaged = sorted({*seen.exposed, *shared}), sorted(seen.damaged)

    def _compare(self, name: str, status: os.stat_result) -> None:
        """Git also touches a file, or writes the same object with other bytes."""
        path, kept = f"{self.folder}/{name}", self.pool / name
        if os.path.samestat(status, kept.lstat()):
            return self.seen.exposed.append(name)
        with suppress(OSError):
            if disk.are_equal(path, kept):
                return None
        if objects.is_sound(self.folder, name):
            return disk.copy(path, kept)
        return self.seen.damaged.append(name)

    def _link_alone(self, name: str, status: os.stat_result) -> bool:
        """A file that has another name could be written under that one."""
        return status.st_nlink == 1 and self._link(name)

    def _link(self, name: str) -> bool:
        with suppress(OSError):
            (self.pool / name).parent.mkdir(parents=True, exist_ok=True)
            os.link(f"{self.folder}/{name}", self.pool / name, follow_symlinks=False)
            self.seen.exposed.append(name)
            return True
        return False

    def _copy(self, listing: Listing) -> None:
        fits = self._fits(sum(status.st_size for status in listing.values()))
        for name, status in listing.items():
            is_packed = objects.is_packed(name)
            if fits or (is_packed and not _is_large_pack(name, status)):
                sync = is_packed or len(listing) <= MAX_SYNCED_FILES
                try:
                    disk.copy(f"{self.folder}/{name}", self.pool / name, sync=sync)
                except (FileNotFoundError, PermissionError):
                    del self.seen.objects[name]
            elif not self._link(name):
                self.seen.exposed.append(name)

    def unshare(self, listing: Listing) -> None:
        """Turns every store's links into copies, before a command that nothing holds back."""
        linked = [n for n in self.seen.exposed if n in listing and listing[n].st_nlink > 1]
        if not (linked and self._fits(sum(listing[name].st_size for name in linked))):
            return
        for pool in self.archive.path.parents[1].glob(f"*/{NAME}/pools/{self.pool.name}"):
            for name in linked:
                with suppress(FileNotFoundError):
                    if os.path.samestat(listing[name], (pool / name).lstat()):
                        disk.copy(pool / name, self.archive.path / "unshared")
                        os.replace(self.archive.path / "unshared", pool / name)


def _is_large_pack(name: str, status: os.stat_result) -> bool:
    return status.st_size >= LARGE_PACK_BYTES and name.endswith(".pack")
