"""Copies what is new in one git folder into the archive, or links it, or finds that it cannot."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from treadle.workspace.folder_scan import stamp_of
from treadle.workspace.git import raise_if_cancelled
from treadle.workspace.history import bundles, disk, objects, scanning
from treadle.workspace.history.archive import NAME, Archive, File
from treadle.workspace.history.scanning import Listing

# A smaller pack is copied, which takes no time and leaves `git gc` free to replace it.
LARGE_PACK_BYTES = 16_000_000
# For each kind in one repository: new packs, new loose objects, LFS's new objects, other files.
MAX_COPY_BYTES = 2_000_000_000
MAX_FILE_BYTES = 500_000_000
SPARE_DISK_BYTES = 200_000_000
# More files than this are not synced one by one. Git syncs no loose object either.
MAX_SYNCED_FILES = 32


class Seen(Struct):
    """What a record found in a git folder, with each file's stamp."""

    files: dict[str, tuple[str, File]] = {}
    objects: dict[str, str] = {}
    # Each folder of loose objects.
    fanout: dict[str, str] = {}
    damaged: list[str] = []
    # No copy of these is safe from a command that writes to them.
    exposed: list[str] = []


class Keeper:
    def __init__(self, archive: Archive, folder: str, was: Seen | None) -> None:
        self._archive, self._folder = archive, folder
        self._pool, self._was, self._is_new = archive.pool(folder), was or Seen(), was is None
        self.seen = Seen()

    def _fits(self, size: int) -> bool:
        if size < LARGE_PACK_BYTES:
            return True
        room = shutil.disk_usage(self._archive.path).free - SPARE_DISK_BYTES
        return size <= min(MAX_COPY_BYTES, room)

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
            if (is_over and not scanning.is_gits_own(name)) or not self._fits(size):
                self.seen.files[name] = "", File(status.st_mode)
                self.seen.exposed.append(name)
                continue
            try:
                is_link = stat.S_ISLNK(status.st_mode)
                content = os.fsencode(os.readlink(path)) if is_link else disk.read(path)
            except OSError:
                continue
            digest = self._archive.keep(content, sync=len(new) <= MAX_SYNCED_FILES)
            self.seen.files[name] = new[name], File(status.st_mode, digest)

    def keep_objects(self, listing: Listing, unchanged: set[str], *, may_link: bool) -> None:
        """`unchanged` are the folders of loose objects that the listing leaves out."""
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
            bundles.unpack(self._pool)
        for name, status in listing.items():
            seen.objects[name] = mark = stamp_of(status)
            if mark and was.objects.get(name) == mark and name not in exposed:
                seen.damaged += [name] * (name in damaged)
                continue
            if name in was.objects and objects.is_loose(name):
                bundles.unpack(self._pool)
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
        """Git also touches a file, or writes the same object with other bytes."""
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
        small = {n: s.st_size for n, s in listing.items() if s.st_size <= disk.CHUNK_BYTES}
        # Git reads a sparse index only with its trees at hand.
        may_bundle = fits and self._is_new and "info/sparse-checkout" not in self.seen.files
        if may_bundle and len(small) >= bundles.FROM_OBJECTS and objects.is_loose(min(small)):
            bundles.write(self._pool, self._folder, small)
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
        for pool in self._archive.path.parents[1].glob(f"*/{NAME}/pools/{self._pool.name}"):
            shared = [name for name in linked if disk.is_file(pool / name, listing[name])]
            if self._fits(sum(listing[name].st_size for name in shared)):
                for name in shared:
                    disk.copy(pool / name, draft)
                    os.replace(draft, pool / name)


def _is_large(name: str, status: os.stat_result) -> bool:
    return status.st_size >= LARGE_PACK_BYTES and name.endswith(".pack")
