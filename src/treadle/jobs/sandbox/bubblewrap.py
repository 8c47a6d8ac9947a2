"""Linux: each command gets mounts and processes of its own, and joins its session's network."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from treadle.jobs.launcher import Launch
from treadle.jobs.sandbox.layout import Layout, access, under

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
    "write": ("read", "write", "hide", "temp"),
    "read": ("write", "hide", "temp"),
    "hide": ("read", "write"),
    # Such as a folder of programs that a link in /run leads to.
    "link": ("hide",),
}


class Bubblewrap(Struct, frozen=True):
    bwrap: str
    nsenter: str
    name = "bubblewrap"

    def holding(self, *argv: str) -> tuple[str, ...]:
        """Runs `argv` in a new network, which has a loopback and nothing else."""
        return (self.bwrap, "--unshare-user", "--unshare-net", "--dev-bind", "/", "/", "--", *argv)

    def wrap(self, launch: Launch, layout: Layout, holder: int | None) -> Launch:
        """`holder` is the process whose network to join. Without one, the layout decides."""
        network = () if holder or layout.network else ("--unshare-net",)
        options = (*ISOLATION, *network, *SYSTEM, *_mounts(layout), "--chdir", str(launch.cwd))
        argv = (*self._joining(holder), self.bwrap, *options, "--", *launch.argv)
        return replace(launch, argv=argv, env={**launch.env, "TMPDIR": str(TMP)})

    def probe(self) -> str:
        """Why a command cannot be confined here, or nothing if it can."""
        holding = self.holding("/bin/sh", "-c", "echo $$; read line")
        pipe = subprocess.PIPE
        with subprocess.Popen(
            holding, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, env={}, text=True
        ) as holder:
            assert holder.stdout
            if not (said := holder.stdout.readline().strip()).isdigit():
                return said or "bwrap ended without a word"
            confined = (self.bwrap, *ISOLATION, *SYSTEM, "/bin/sh", "-c", ":")
            return trial((*self._joining(int(said)), *confined))

    def _joining(self, holder: int | None) -> tuple[str, ...]:
        if holder is None:
            return ()
        return (
            self.nsenter,
            f"--target={holder}",
            "--user",
            "--net",
            "--preserve-credentials",
            "--",
        )


def trial(argv: tuple[str, ...]) -> str:
    """What a failing command said, or nothing if it succeeded."""
    done = subprocess.run(
        argv, stdin=subprocess.DEVNULL, capture_output=True, env={}, timeout=PROBE_SECONDS
    )
    said = done.stderr.decode(errors="replace").strip()
    return (said or f"exit status {done.returncode}") if done.returncode else ""


def _mounts(layout: Layout) -> Iterator[str]:
    sockets = [path for path in _sockets() if not under(path, layout.writable)]
    layout = replace(layout, hidden=(*layout.hidden, *sockets))
    sealed = []
    for path, kind in _plan(layout):
        if kind == "temp":
            yield from ("--bind", str(layout.temp), str(path))
        elif kind == "link":
            yield from ("--symlink", os.path.realpath(path), str(path))
        elif kind != "hide":
            # A path may go before the command starts, as a merged teammate's git folder does.
            yield from ("--bind-try" if kind == "write" else "--ro-bind-try", str(path), str(path))
        elif path.is_dir():
            yield from ("--tmpfs", str(path))
            sealed.append(path)
        else:
            # Such a mount allows no devices, so opening it is refused.
            yield from ("--ro-bind", os.devnull, str(path))
    # Last, because deeper mounts need their mount points made first.
    for path in sealed:
        yield from ("--remount-ro", str(path))


def _plan(layout: Layout) -> list[tuple[Path, str]]:
    """The mounts to make, outermost first, without those that would change nothing."""
    replaced = tuple(path.resolve() for path in REPLACED)
    needed = [
        (path, "read" if os.path.realpath(path) == str(path) else "link")
        for path in layout.needed
        if under(path, replaced)
        and path not in replaced
        and not under(path, (*layout.hidden, *layout.writable))
    ]
    wanted = [(path, "temp" if path.name == "tmp" else "hide") for path in replaced]
    wanted += [*needed, *((path, "write") for path in layout.pinned()), *layout.grants()]
    plan: list[tuple[Path, str]] = []
    for path, kind in sorted(dict(wanted).items(), key=lambda mount: len(mount[0].parts)):
        around = access(path, plan)
        if around in MATTERS_WITHIN[kind] and os.path.exists(path):
            plan.append((path, kind))
    return plan


def _sockets() -> set[Path]:
    """The Unix sockets that are bound to a path in the runner's network, wherever they are."""
    with suppress(OSError):
        rows = (line.split(None, 7) for line in Path("/proc/net/unix").read_bytes().splitlines())
        names = {os.fsdecode(row[7]) for row in rows if row[7:] and row[7].startswith(b"/")}
        return {Path(os.path.realpath(name)) for name in names if _is_socket(name)}
    return set()


def _is_socket(name: str) -> bool:
    # What is under /dev is out of view already.
    return not name.startswith("/dev/") and os.path.exists(name) and Path(name).is_socket()
