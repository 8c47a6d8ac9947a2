"""Linux: each command gets mounts and processes of its own, and joins its session's network."""

import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from treadle.jobs.launcher import Launch
from treadle.jobs.sandbox.layout import Grants, Layout, access, access_by_name, original_of
from treadle.util.files import Resolver, under

TMP = Path("/tmp")
# A socket can be connected to on a read-only mount, so the places that hold them are replaced.
REPLACED = (TMP, Path("/var/tmp"), Path("/run"))
# No --die-with-parent: a command outlives its runner. No --new-session: the keeper has made one,
# with no terminal, and signals its process group.
ISOLATION = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL")
SYSTEM = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
PROBE_SECONDS = 20
# Each kind of mount, with the kinds of surroundings in which it changes something.
MATTERS_WITHIN = {
    "temp": ("read", "write"),
    "write": ("read", "write", "hide", "temp", "layer", "discard"),
    "layer": ("read", "hide", "temp", "layer", "discard"),
    "discard": ("read", "write", "hide", "temp", "layer"),
    "read": ("write", "hide", "temp", "layer", "discard"),
    "hide": ("read", "write", "layer", "discard"),
    # Such as a folder of programs that a link in /run leads to.
    "link": ("hide", "layer"),
}
# A hidden folder can be passed through, to what is mounted below it, and cannot be listed.
UNLISTED = "0111"
# ruff only warns of a folder that it cannot list, and passes. It fails on a config it cannot read.
TRIPWIRE = ".ruff.toml"


class Bubblewrap(Struct, frozen=True):
    bwrap: str
    nsenter: str
    # Whether it has `--chmod`, which came with 0.5, and overlays, which came with 0.11.
    modes: bool = True
    overlays: bool = True
    name = "bubblewrap"

    def holding(self, *argv: str) -> tuple[str, ...]:
        """Builds the command that runs `argv` in a new network with only a loopback."""
        return (self.bwrap, "--unshare-user", "--unshare-net", "--dev-bind", "/", "/", "--", *argv)

    def overlaying(
        self, overlays: Iterable[tuple[Path, Path, Path, Path]], network: int | None, *argv: str
    ) -> tuple[str, ...]:
        """Builds the command that runs `argv` with overlays: lower, upper, work and merged."""
        options = ["--unshare-user", "--dev-bind", "/", "/"]
        for lower, *rest in overlays:
            options += ["--overlay-src", str(lower), "--overlay", *map(str, rest)]
        return (*self._entering(user=network), self.bwrap, *options, "--", *argv)

    def can_overlay(self, folder: Path) -> bool:
        """Whether it takes one. Some file systems do not, nor does a folder with a mount in it."""
        return self.overlays and _takes_overlay(self.bwrap, folder)

    def wrap(self, launch: Launch, layout: Layout, holder: int | None) -> Launch:
        """Confines a launch. It joins the network of `holder`, or else the layout decides."""
        network = () if holder or layout.network else ("--unshare-net",)
        mounts = _mounts(layout, self.modes)
        options = (*ISOLATION, *network, *SYSTEM, *mounts, "--chdir", str(launch.cwd))
        overlays = layout.overlay_holder
        entering = self._entering(user=holder or overlays, net=holder, mnt=overlays)
        argv = (*entering, self.bwrap, *options, "--", *launch.argv)
        return replace(launch, argv=argv, env={**launch.env, "TMPDIR": str(TMP)})

    def probe(self) -> str:
        """Tries the sandbox. Returns why a command cannot be confined here, or "" if it can."""
        holding = self.holding("/bin/sh", "-c", "echo $$; read line")
        pipe = subprocess.PIPE
        with subprocess.Popen(
            holding, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, env={}, text=True
        ) as holder:
            assert holder.stdout
            if not (said := holder.stdout.readline().strip()).isdigit():
                return said or "bwrap ended without a word"
            options = [*ISOLATION, *SYSTEM, "--tmpfs", "/dev/shm"]
            if self.overlays:
                options += ["--overlay-src", os.path.dirname(__file__), "--tmp-overlay", "/dev/shm"]
            if self.modes:
                options += ["--chmod", UNLISTED, "/dev/shm"]
            entering = self._entering(user=int(said), net=int(said))
            return trial((*entering, self.bwrap, *options, "/bin/sh", "-c", ":"))

    def _entering(self, **namespaces: int | None) -> tuple[str, ...]:
        """Enters each kind of namespace that has a process."""
        options = [
            f"--{'mount' if kind == 'mnt' else kind}=/proc/{pid}/ns/{kind}"
            for kind, pid in namespaces.items()
            if pid
        ]
        return (self.nsenter, *options, "--preserve-credentials", "--") if options else ()


@lru_cache(256)
def _takes_overlay(bwrap: str, folder: Path) -> bool:
    overlay = ("--overlay-src", str(folder), "--tmp-overlay", str(folder))
    return not trial((bwrap, *ISOLATION, *SYSTEM, *overlay, "/bin/sh", "-c", ":"))


def trial(argv: tuple[str, ...]) -> str:
    """Runs a command. Returns what it said if it failed, and otherwise ""."""
    done = subprocess.run(
        argv, stdin=subprocess.DEVNULL, capture_output=True, env={}, timeout=PROBE_SECONDS
    )
    said = done.stderr.decode(errors="replace").strip()
    return (said or f"exit status {done.returncode}") if done.returncode else ""


def _mounts(layout: Layout, modes: bool) -> Iterator[str]:
    sockets = [path for path in _sockets() if not under(path, layout.writable)]
    mirrored = tuple(layer.path for layer in layout.layers if layer.mirrors)
    masked = [path for path in sockets if not under(path, mirrored)]
    plan = _plan(replace(layout, hidden=(*layout.hidden, *masked)))
    stores = {layer.path: layer.store for layer in layout.layers}
    mounts = [(path, kind, path) for path, kind in plan]
    for top in (path for path, kind in plan if kind == "layer" and path in mirrored):
        # What is hidden in a folder is hidden in its original too.
        inside = [path for path in (*layout.hidden, *sockets) if top in path.parents]
        inside = [path for path in inside if os.path.exists(path)]
        mounts.append((top, "read", original_of(top)))
        tops = [path for path in inside if set(inside).isdisjoint(path.parents)]
        mounts += [(path, "hide", original_of(path)) for path in tops]
    sealed = []
    for path, kind, at in mounts:
        if kind == "hide" and path.is_dir() and not stores.get(path):
            yield from ("--tmpfs", str(at))
            sealed.append(at)
        else:
            store = layout.temp if kind == "temp" else stores.get(path)
            yield from _mount(path, kind, str(at), store)
    if modes:
        yield from _unlisted(layout, plan)
    # Last, because deeper mounts need their mount points made first.
    for path in sealed:
        yield from ("--remount-ro", str(path))


def _mount(path: Path, kind: str, at: str, store: Path | None) -> tuple[str, ...]:
    match kind:
        case "temp" | "layer":
            return ("--bind", str(store), at) if store else ("--tmpfs", at)
        case "discard":
            return ("--overlay-src", str(path), "--tmp-overlay", at)
        case "link":
            return ("--symlink", os.path.realpath(path), at)
        case "hide":
            # Such a mount allows no devices, so opening it is refused, unless a layer stands in.
            return ("--ro-bind", str(store or os.devnull), at)
    # A path may go before the command starts, as a merged teammate's git folder does.
    return ("--bind-try" if kind == "write" else "--ro-bind-try", str(path), at)


def _unlisted(layout: Layout, plan: Grants) -> Iterator[str]:
    """Closes the hidden folders, and those that were made in them to lead to a mount."""
    hidden = [path for path, kind in plan if kind == "hide" and path in layout.hidden]
    stand_ins = {layer.path for layer in layout.layers if layer.store}
    folders = tuple(path for path in hidden if path.is_dir() and path not in stand_ins)
    for checkout in layout.checkouts:
        # ruff would also find it from a worktree that lies in the checkout.
        if checkout in folders and not layout.temp.is_relative_to(checkout):
            unreadable = layout.temp.with_name("unreadable")
            with suppress(FileExistsError):
                unreadable.touch(mode=0, exist_ok=False)
            yield from ("--ro-bind", str(unreadable), str(checkout / TRIPWIRE))
    for path in _with_ways_to_mounts(folders, plan):
        yield from ("--chmod", UNLISTED, str(path))


@lru_cache(32)
def _with_ways_to_mounts(folders: tuple[Path, ...], plan: Grants) -> tuple[Path, ...]:
    """Lists hidden folders with those in them that lead to a mount, the innermost first."""
    above = {parent for path, kind in plan for parent in path.parents}
    made = [path for path in above if under(path, folders) and access(path, plan) == "hide"]
    return tuple(sorted({*folders, *made}, reverse=True))


def _plan(layout: Layout) -> Grants:
    """Lists the mounts to make, outermost first, without those that would change nothing."""
    resolve = Resolver()
    replaced = resolve.all(REPLACED)
    layered = (*layout.discarded, *(layer.path for layer in layout.layers))
    needed = [
        (path, "read" if resolve.one(path) == path else "link")
        for path in layout.needed
        if under(path, replaced)
        and path not in replaced
        and not under(path, (*layout.hidden, *layout.writable, *layered))
    ]
    wanted = [(path, "temp" if path.name == "tmp" else "hide") for path in replaced]
    wanted += [*needed, *((path, "write") for path in layout.pinned()), *layout.grants()]
    wanted += [(path, "link") for path in layout.links]
    plan, kinds = list[tuple[Path, str]](), dict[str, str]()
    for path, kind in sorted(dict(wanted).items(), key=lambda mount: len(mount[0].parts)):
        if access_by_name(str(path), kinds) in MATTERS_WITHIN[kind] and os.path.exists(path):
            plan.append((path, kind))
            kinds[str(path)] = kind
    return tuple(plan)


def _sockets() -> set[Path]:
    """Finds the Unix sockets that are bound to a path in the runner's network."""
    with suppress(OSError):
        rows = (line.split(None, 7) for line in Path("/proc/net/unix").read_bytes().splitlines())
        names = {os.fsdecode(row[7]) for row in rows if row[7:] and row[7].startswith(b"/")}
        return set(Resolver().all(name for name in names if _is_socket(name)))
    return set()


def _is_socket(name: str) -> bool:
    # What is under /dev is out of view already.
    return not name.startswith("/dev/") and os.path.exists(name) and Path(name).is_socket()
