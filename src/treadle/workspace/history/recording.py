"""Keeps what is in the git folders now. Whatever it cannot keep, it names as out of reach."""

import os
import random
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from treadle.workspace.folder_scan import stamp_of
from treadle.workspace.history import disk, objects, scanning
from treadle.workspace.history.archive import NAME, Archive, Repository
from treadle.workspace.history.keeping import Keeper, Seen
from treadle.workspace.history.scanning import Searched
from treadle.workspace.snapshots import Store

# Each is a mount, or a rule in Seatbelt's profile. Beyond this, their folder stands for them.
MAX_GUARDED_FILES = 100
# Beyond this, a record looks for overwritten objects in a sample, and `mend` looks at them all.
MAX_CHECKED_OBJECTS = 1000
SAMPLE_OF_OBJECTS = 50


class Cache(Struct):
    id: str = ""
    confined: bool = True
    # A git folder stays here when it is gone, since nothing else may lead to it any more.
    seen: dict[str, Seen] = {}
    present: list[str] = []
    searched: Searched = {}


def archive_of(store: Store) -> Archive:
    return Archive(store.path / NAME)


def home_of(store: Store) -> Path:
    return store.path.parents[1]


def record(store: Store, confined: bool) -> str:
    """The id of the state of git's folders now, or "" if there never were any.

    `confined` says that the next command cannot write to what `out_of_reach` names. Raises
    `OSError` if the store cannot be written.
    """
    if not is_covered(store):
        return ""
    with archive_of(store).locked():
        return record_locked(store, confined, thorough=False).id


def unshare(store: Store) -> None:
    """Replaces the links to git's files with copies, before a command that is not confined."""
    if any(seen.exposed for seen in read_cache(archive_of(store)).seen.values()):
        record(store, confined=False)


def is_covered(store: Store) -> bool:
    """A worktree of ours shares its repository with others, and its commands are kept out of it."""
    return not store.folder.is_relative_to(home_of(store) / "worktrees")


def record_locked(store: Store, confined: bool | None = None, *, thorough: bool = True) -> Cache:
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


def out_of_reach(store: Store) -> list[Path]:
    """What a confined command must not write. That is all of git's, if it cannot be recorded."""
    if not is_covered(store):
        return []
    archive = archive_of(store)
    with suppress(OSError, ValueError):
        return [Path(path) for path in disk.from_json(archive.guarded.read_bytes(), list[str])]
    try:
        with archive.locked():
            paths = _guarded(record_locked(store))
    except OSError:
        paths = _folders(store, scanning.search(store.folder, home_of(store), {}))
    return [Path(path) for path in paths]


def read_cache(archive: Archive) -> Cache:
    try:
        cache = _decoded(archive.cache.read_bytes())
    except (FileNotFoundError, ValueError):
        return Cache()
    if archive.guarded.exists():
        return cache
    return Cache(confined=cache.confined, seen={folder: Seen() for folder in cache.seen})


@lru_cache(maxsize=4)
def _decoded(content: bytes) -> Cache:
    return disk.from_json(content, Cache)


def _folders(store: Store, searched: Searched) -> list[str]:
    nested = [f"{path}/.git" for path, (_, has_git, _) in searched.items() if has_git]
    return [*scanning.own_folders(store.folder), *nested]


def _record(store: Store, old: Cache, confined: bool, thorough: bool) -> Cache:
    archive = archive_of(store)
    # A home folder holds far more than a project, and no snapshot of it is taken either.
    is_vast = store.folder in (Path.home().resolve(), Path("/"))
    searched = {} if is_vast else scanning.search(store.folder, home_of(store), old.searched)
    trusted = {f: s.fanout for f, s in old.seen.items() if not thorough and _seems_whole(f, s)}
    found = scanning.scan([*old.seen, *_folders(store, searched)], trusted)
    # A process that started before a pack was there can write to it, whatever later ones can.
    may_link = confined and not archive.cache.exists()
    seen = {folder: Seen() for folder in old.seen}
    for folder, scanned in found.items():
        keeper = Keeper(archive, folder, old.seen.get(folder))
        keeper.keep_files(scanned.files)
        keeper.keep_objects(scanned.objects, scanned.unchanged, may_link=may_link)
        keeper.seen.fanout = scanned.fanout
        if not confined:
            keeper.unshare(scanned.objects)
        seen[folder] = keeper.seen
    present = sorted(found)
    if (seen, present) == (old.seen, old.present) and (not seen or archive.touch(old.id)):
        return Cache(old.id, confined, seen, present, searched)
    state = {folder: _repository(seen[folder]) for folder in present}
    return Cache(archive.save(state), confined, seen, present, searched)


def is_sampled(seen: Seen) -> bool:
    return len(seen.objects) > MAX_CHECKED_OBJECTS


def _seems_whole(folder: str, seen: Seen) -> bool:
    if not is_sampled(seen):
        return False
    try:
        sample = random.sample(list(seen.objects), min(SAMPLE_OF_OBJECTS, len(seen.objects)))
        stamps = {name: stamp_of(os.lstat(f"{folder}/{name}")) for name in sample}
    except OSError:
        return False
    return all(mark and mark == seen.objects[name] for name, mark in stamps.items())


def _repository(seen: Seen) -> Repository:
    files = {name: seen.files[name][1] for name in sorted(seen.files)}
    return Repository(files, sorted(seen.objects.keys() - seen.damaged), seen.damaged)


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
