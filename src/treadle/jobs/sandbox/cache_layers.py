"""A session's layers over the user's caches: commands read through them, and write only to them.

A layer is an overlay where the sandbox has those, and otherwise a mirror. Bubblewrap mounts it
over the cache. Seatbelt has no mounts, so there the tool's variable leads to it.
"""

import asyncio
import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from treadle.jobs.client import JobClient
from treadle.jobs.job import Job, Launch
from treadle.jobs.sandbox import caches
from treadle.jobs.sandbox.bubblewrap import Bubblewrap
from treadle.jobs.sandbox.cache_mirror import Budget, Mirror
from treadle.jobs.sandbox.caches import GENERAL, PNPM, UV, Cache
from treadle.jobs.sandbox.detection import Backend
from treadle.jobs.sandbox.layout import Layer, Layout, access_by_name, original_of
from treadle.util.files import digest, remove_trees, under

# For the mirror of a cache that the project or the command uses, of ~/.cache, and of any other.
WANTED = Budget(entries=200_000, bytes=256_000_000)
SHARED = Budget(entries=2000, bytes=16_000_000)
UNUSED = Budget(entries=100, bytes=1_000_000)
# Beyond the newest of them, sessions lose their layers once they have long run no command.
KEPT_SESSIONS = 8
IDLE_SECONDS = 3600
KEPT_SECONDS = 6 * 24 * 3600
# How many of a project's folders are looked into, for the tools that its parts use.
MAX_PARTS = 50
# With a store other than the recorded one pnpm installs anew, and asks first unless it is in CI.
REINSTALLS = {"npm_config_ci": "true", "npm_config_frozen_lockfile": "false"}
# A holder whose overlays have had no user for between one and two of these leaves.
HOLDER_IDLE_SECONDS = 300.0
# A link to the holder's folder, which is named for its job's key.
POINTER = "overlays"


class CacheLayers:
    def __init__(self, folder: Path, job_client: JobClient) -> None:
        self._folder = folder
        self._overlays = Overlays(self._folder, job_client)
        self._lock = asyncio.Lock()
        self._projects: dict[tuple[Path, ...], tuple[list[Cache], set[str]]] = {}
        # What each mirror was last brought up to date with.
        self._mirrored: dict[Path, tuple[Budget, frozenset[Path]]] = {}

    async def lay(
        self,
        backend: Backend,
        launch: Launch,
        layout: Layout,
        project: tuple[Path, ...],
        network: int | None,
    ) -> tuple[Launch, Layout]:
        """Gives a command the layers. `project` is its folder, and then the project's top."""
        mounts = isinstance(backend, Bubblewrap)
        async with self._lock:
            if project not in self._projects:
                self._projects[project] = await asyncio.to_thread(self._survey, launch, project)
            found, names = self._projects[project]
            words = names | set(re.findall(r"[\w-]+", launch.command or launch.argv[-1]))
            found = _closed(found, layout)
            covered, moved = _divided(found, words) if mounts else ([], found)
            # Only a mount can serve a cache that has no variable.
            moved = [cache for cache in moved if cache.kind.variables]
            layout = replace(layout, protected=(*layout.protected, *_fixed(covered, launch)))
            if isinstance(backend, Bubblewrap) and backend.overlays:
                layout = await self._overlaid(backend, covered, layout, network)
            overlaid = tuple(layer.path for layer in layout.layers if not layer.mirrors)
            rest = [cache for cache in covered if not under(cache.path, overlaid)]
            if rest or moved:
                layout = await self._mirror(rest, moved, layout, words, project)
        env = {**_defaults(covered, words), **launch.env}
        for cache in moved:
            # npm warns of each variable of pnpm's.
            if cache.kind.programs != PNPM.programs or caches.wanted(cache.kind, words):
                spellings = {name.upper() for name in cache.kind.variables}
                env = {name: value for name, value in env.items() if name not in spellings}
                env |= cache.variables(self._store("moved", cache))
                env |= REINSTALLS if cache.kind is PNPM else {}
        return replace(launch, env=env), layout

    async def release(self) -> None:
        await self._overlays.release()

    def _survey(self, launch: Launch, project: tuple[Path, ...]) -> tuple[list[Cache], set[str]]:
        if not self._folder.exists():
            self._folder.mkdir(mode=0o700, parents=True)
            sweep(self._folder.parents[1].glob(f"*/{self._folder.name}"))
        return caches.find(launch.env, project), _names(project)

    async def _overlaid(
        self, backend: Bubblewrap, covered: Sequence[Cache], layout: Layout, network: int | None
    ) -> Layout:
        paths = {cache.path for cache in covered}
        tops = [cache for cache in covered if not under(cache.path, (*paths - {cache.path},))]
        uppers = {cache.path: self._store("upper", cache) for cache in tops}
        # An empty cache needs no overlay, and so no holder.
        filled = {path: upper for path, upper in uppers.items() if caches.has_entries(path)}
        holder = await self._overlays.hold(backend, filled, network) if filled else None
        layers = []
        for path, upper in uppers.items():
            if holder and (merged := self._overlays.merged(upper)):
                layers.append(Layer(path, merged))
            elif path not in filled:
                upper.mkdir(mode=0o700, parents=True, exist_ok=True)
                layers.append(Layer(path, upper))
        return replace(layout, layers=(*layout.layers, *layers), overlay_holder=holder)

    async def _mirror(
        self,
        covered: Sequence[Cache],
        moved: Sequence[Cache],
        layout: Layout,
        words: set[str],
        project: Sequence[Path],
    ) -> Layout:
        every = (*covered, *moved)
        special = (*layout.hidden, *layout.writable, *layout.protected, *layout.readable)
        special += (*layout.discarded, *(cache.path for cache in every))
        for cache in every:
            clone, kind = self._store("mirror" if cache in covered else "moved", cache), cache.kind
            budget = WANTED if caches.wanted(kind, words) else UNUSED if kind.programs else SHARED
            apart = _within(cache.path, special)
            before = self._mirrored.get(clone)
            wanted = (max(budget, before[0]) if before else budget, apart)
            if wanted != before:
                original = original_of(cache.path) if cache in covered else cache.path
                mirror = Mirror(cache.path, clone, original, kind, apart)
                needs = await asyncio.to_thread(_requirements, project) if kind is UV else ""
                await asyncio.to_thread(mirror.update, wanted[0], needs)
                self._mirrored[clone] = wanted
        layers = [Layer(each.path, self._store("mirror", each), mirrors=True) for each in covered]
        return replace(
            layout,
            layers=(*layout.layers, *layers),
            # Nothing is mounted from in there, since a command could put a link in its place.
            writable=(*layout.writable, *([self._folder / "moved"] if moved else [])),
        )

    def _store(self, use: str, cache: Cache) -> Path:
        return _store_at(self._folder, use, cache.path)


# These two are asked the same for each command.
@lru_cache(256)
def _store_at(folder: Path, use: str, cache: Path) -> Path:
    return folder / use / digest(cache, 12)


@lru_cache(256)
def _within(folder: Path, paths: tuple[Path, ...]) -> frozenset[Path]:
    return frozenset(path for path in paths if under(path, (folder,)))


def _closed(found: Sequence[Cache], layout: Layout) -> list[Cache]:
    """Picks the caches that a command could read and not write, and that hold no /tmp."""
    kinds = {str(path): kind for path, kind in layout.grants()}
    return [
        cache
        for cache in found
        if access_by_name(str(cache.path), kinds) == "read"
        and not under(cache.path, layout.protected)
        and str(cache.path) not in ("/", "/tmp", "/var/tmp")
    ]


def _divided(found: Sequence[Cache], words: set[str]) -> tuple[list[Cache], list[Cache]]:
    """Splits caches into those to mount over, and those that neither exist nor lie in one."""
    for cache in found:
        # Many tools take ~/.cache as given, and pnpm records its store's path in the project.
        stays = not cache.kind.variables or (cache.kind is PNPM and not cache.by_project)
        if cache.kind.defaults == GENERAL.defaults or (stays and caches.wanted(cache.kind, words)):
            with suppress(OSError):
                cache.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    there = [cache for cache in found if os.path.isdir(cache.path)]
    paths = tuple(cache.path for cache in there)
    return there, [cache for cache in found if not under(cache.path, paths)]


def _fixed(covered: Sequence[Cache], launch: Launch) -> list[Path]:
    """Lists the programs that live in a cache. A check must run the user's, and no command's."""
    tops = tuple(cache.path for cache in covered)
    spelt = tuple(cache.spelt for cache in covered)
    listed = [Path(each) for each in launch.env.get("PATH", "").split(os.pathsep)]
    listed = [path for path in listed if under(path, spelt)]
    # What is installed into an environment brings its own programs.
    fixed = [path for path in listed if not (path.parent / "pyvenv.cfg").exists()]
    fixed += [path for each in covered for name in each.kind.fixed for path in each.path.glob(name)]
    return [path for each in fixed if under(path := each.resolve(), tops) and path not in tops]


def _defaults(covered: Sequence[Cache], words: set[str]) -> dict[str, str]:
    """Returns the variables that tell uv and pnpm that no hard link can leave a layer."""
    env = {"UV_LINK_MODE": "copy"}
    for cache in covered:
        # Or pnpm would look for a store that it can link from, and find an empty one.
        if cache.kind is PNPM and caches.wanted(PNPM, words):
            env |= cache.variables(cache.spelt)
    return env


def _requirements(project: Sequence[Path]) -> str:
    names = ("uv.lock", "pyproject.toml", "requirements*.txt")
    files = {path for top in project for name in names for path in top.glob(name)}
    with suppress(OSError):
        return "\n".join(path.read_text(errors="replace") for path in files if path.is_file())
    return ""


def _names(project: Sequence[Path]) -> set[str]:
    """Lists the names of the files at the top of the project and of its parts."""
    names: set[str] = set()
    for top in set(project):
        with suppress(OSError):
            parts = (path for path in top.iterdir() if path.name[0] != "." and path.is_dir())
            for folder in (top, *islice(parts, MAX_PARTS)):
                with suppress(OSError), os.scandir(folder) as entries:
                    names.update(entry.name for entry in islice(entries, 1000))
    return names


def sweep(folders: Iterable[Path]) -> None:
    """Removes the layers of idle sessions. They can be large, and a loop makes many."""
    used = []
    for folder in folders:
        with suppress(OSError):
            used.append((folder.parent.stat().st_mtime, folder))
    for rank, (when, folder) in enumerate(sorted(used, reverse=True)):
        kept = KEPT_SECONDS if rank < KEPT_SESSIONS else IDLE_SECONDS
        if time.time() - when > kept and not _is_held(folder):
            remove_trees(folder)
            with suppress(OSError):
                os.utime(folder.parent, (when, when))


def _is_held(folder: Path) -> bool:
    """Whether a holder of the session's is there, as it is while a command runs."""
    return (folder.parent / "holder").exists() or (folder / POINTER / "lease").exists()


class Overlays:
    """A session's overlays, mounted once for all of its commands.

    Two mounts of one upper folder would see neither each other's files nor each other's locks. So a
    job that no log names holds them in a mount namespace, and each command starts from there.
    """

    def __init__(self, folder: Path, job_client: JobClient) -> None:
        self._folder = folder
        self._pointer = folder / POINTER
        self._job_client = job_client
        self._failed = False
        # The process of each job that has been seen to mount them.
        self._pids: dict[str, int] = {}

    def merged(self, upper: Path) -> Path | None:
        """Returns where the holder has the overlay with this upper folder, if it has."""
        path = self._folder.joinpath(os.readlink(self._pointer), upper.name, "merged")
        return path if path.is_dir() else None

    async def hold(
        self, backend: Bubblewrap, uppers: Mapping[Path, Path], network: int | None
    ) -> int | None:
        """Mounts them. Returns the holder's process, or None if these folders take no overlay.

        `uppers` has the upper folder for each lower one. A holder that is there keeps what it has.
        `network` is the process whose network the commands join.
        """
        # A command can enter only namespaces that belong to the user namespace that it joins.
        owner = f"owner-{os.stat(f'/proc/{network}/ns/user').st_ino if network else 0}"
        if (
            (job := self._job_client.linked_job(self._pointer))
            and (state := job.state()).alive
            and state.exit is None
            and (self._pointer / owner).exists()
        ):
            with suppress(FileNotFoundError):
                (self._pointer / "lease/wanted").touch()
                if pid := await self._pid(job):
                    return pid
        if self._failed:
            return None
        await self.release()
        job = self._job_client.job(f"overlays-{os.urandom(12).hex()}")
        self._pointer.symlink_to(job.key)
        (folder := self._folder / job.key).mkdir()
        (folder / "lease").mkdir()
        (folder / "lease/wanted").touch()
        (folder / owner).touch()
        mounts = []
        for lower, upper in uppers.items():
            work, merged = folder / upper.name / "work", folder / upper.name / "merged"
            for each in (upper, work, merged):
                each.mkdir(mode=0o700, parents=True, exist_ok=True)
            mounts.append((lower, upper, work, merged))
        script = Path(__file__).with_name("overlays.sh").read_text()
        argv = ("/bin/sh", "-c", script, "sh", str(folder), str(HOLDER_IDLE_SECONDS))
        env = {"PATH": f"{os.defpath}:{os.path.dirname(backend.bwrap)}"}
        await job.start(Launch(backend.overlaying(mounts, network, *argv), "/", env))
        if not (pid := await self._pid(job)):
            self._failed = True
            await self.release()
        return pid

    async def release(self) -> None:
        """Ends the holder. What commands have written stays in the upper folders."""
        if job := self._job_client.linked_job(self._pointer):
            await job.stop()
            remove_trees(self._folder / job.key, job.output_path.parent)
            self._pointer.unlink(missing_ok=True)

    async def _pid(self, job: Job) -> int | None:
        if job.key not in self._pids:
            await job.wait_printed(".\n")
            found = re.match(r"mounted (\d+)\.", job.read(0, 100).text)
            if found and job.state().exit is None:
                self._pids[job.key] = int(found[1])
        return self._pids.get(job.key)
