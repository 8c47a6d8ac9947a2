"""Whether a session's commands are confined, and to what. Other features call `confine`."""

import asyncio
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from treadle.core.errors import ToolError
from treadle.jobs.job import Launch
from treadle.jobs.sandbox import quarters, repository
from treadle.jobs.sandbox.bubblewrap import Bubblewrap
from treadle.jobs.sandbox.detection import Backend, Missing, detect
from treadle.jobs.sandbox.layout import Layout, under
from treadle.jobs.sandbox.quarters import Quarters
from treadle.policy import paths
from treadle.runtime.network import connect, networked, offline
from treadle.runtime.permissions import rules_for
from treadle.runtime.runtime import Runtime
from treadle.runtime.session import Session
from treadle.settings.project import PROJECT_FOLDER, project_root
from treadle.workspace.working_copy import ENVIRONMENTS
from treadle.workspace.worktrees import Worktree

# The keys of the jobs whose output files a result has named.
OUTPUTS = "sandbox.outputs"
PROJECT_CONTROLS = (PROJECT_FOLDER, ".mcp.json")


class Sandboxes:
    """What a runner knows of this machine's sandbox, and the quarters of its open sessions."""

    def __init__(self, runtime: Runtime) -> None:
        self.found: Backend | Missing | None = None
        self.warned = False
        self._runtime = runtime
        self._quarters: dict[str, Quarters] = {}
        self._lock = asyncio.Lock()

    async def find(self) -> Backend | Missing:
        async with self._lock:
            if self.found is None:
                await asyncio.to_thread(quarters.sweep, self._runtime.home)
                self.found = await asyncio.to_thread(detect)
            return self.found

    def quarters(self, session: str) -> Quarters:
        if session not in self._quarters:
            self._quarters[session] = Quarters(self._runtime.home, session, self._runtime.keepers)
        return self._quarters[session]

    def forget(self, session: str) -> None:
        self._quarters.pop(session, None)

    async def close(self) -> None:
        """Holders stay, for the commands that outlive this runner."""


def originals_folder(session: Session) -> Path:
    """Copies of the run's protected files, from which its commands may restore them."""
    return session.runtime.home / "originals" / session.row.root


def wanted(session: Session) -> bool:
    by_mode = session.state.settings.grant.mode in ("auto", "read-only")
    return offline(session) or (by_mode and session.place.config.sandbox.enabled)


async def applies(session: Session) -> bool:
    """Whether a command started now is confined. Raises `ToolError` if it must be and cannot."""
    if not wanted(session):
        return False
    found = await session.runtime.shared(Sandboxes).find()
    if isinstance(found, Missing) and (offline(session) or session.place.config.sandbox.required):
        raise ToolError(f"This run requires a sandbox, and {found} Nothing ran.")
    return not isinstance(found, Missing)


async def confine(session: Session, launch: Launch, extra_writable: Iterable[Path] = ()) -> Launch:
    """The launch inside the session's sandbox, or unchanged where none applies.

    Start it at once. `extra_writable` folders must exist, and may lie inside Treadle's home.
    """
    return await enclose(session, launch, extra_writable) if await applies(session) else launch


async def enclose(session: Session, launch: Launch, extra_writable: Iterable[Path] = ()) -> Launch:
    """As `confine`, whatever the mode."""
    sandboxes = session.runtime.shared(Sandboxes)
    backend, own = await sandboxes.find(), sandboxes.quarters(session.id)
    if isinstance(backend, Missing):
        raise ToolError(f"This command was allowed only in a sandbox, and {backend} Nothing ran.")
    own.prepare()
    outputs = [
        session.runtime.keepers.job(key).output_path for key in session.state.notes.get(OUTPUTS, ())
    ]
    layout = await asyncio.to_thread(_layout, session, launch, own.temp, extra_writable, outputs)
    launch, layout, holder = await connect(session, backend, own, launch, layout)
    if not isinstance(backend, Bubblewrap):
        return backend.wrap(launch, layout)
    return await asyncio.to_thread(backend.wrap, launch, layout, holder)


def _layout(
    session: Session, launch: Launch, temp: Path, extra: Iterable[Path], outputs: list[Path]
) -> Layout:
    grant, cwd = session.state.settings.grant, session.cwd.resolve()
    # The two differ for a check in another checkout, such as a worker's.
    root, own_root = project_root(cwd), project_root(Path(launch.cwd))
    git = repository.git_folder(root)
    unreadable, unwritable = paths.denied(rules_for(session), cwd)
    hidden = _resolved([session.runtime.home, *unreadable])
    writable, protected = list(extra), [Path(path) for path in unwritable]
    if grant.mode != "read-only":
        listed = [Path(path).expanduser() for path in session.place.config.sandbox.writable]
        # One inside the workspace is writable already, and a command could make it a link.
        listed = [path for path in listed if not path.is_relative_to(cwd)]
        writable += [cwd, *(path for path in _resolved(listed) if not under(path, hidden))]
        folders = (root, cwd, own_root, Path(launch.cwd))
        protected += [folder / name for folder in folders for name in PROJECT_CONTROLS]
        protected += [top / ".git" for top in (root, own_root) if (top / ".git").is_file()]
        if git:
            writable.append(git)
            protected += repository.controls(git)
    needed = [root, own_root, Path(launch.cwd), *([git] if git else [])]
    needed += _installations(launch, cwd)
    home = session.runtime.home
    # The home is hidden, but not the worktree in it that the command works in.
    readable = [top for top in (root, own_root) if Worktree.around(home, top)]
    readable += [*outputs, home / "skills", originals_folder(session)]
    if (worktree := Worktree.around(home, own_root)) and (copy := worktree.copy):
        # So that whatever still leads to the user's code fails, and never passes in its place.
        hidden += _resolved(copy.checkouts)
        readable += [*map(Path, copy.readable), *([git] if git else [])]
        readable.append(Path(__file__).parents[1] / "kernel/program")
        may_write = under(own_root, _resolved(writable)) or under(cwd, _resolved(writable))
        (writable if may_write else readable).append(worktree.folder / ENVIRONMENTS)
    return Layout(
        temp,
        writable=_resolved(writable),
        protected=_resolved(protected),
        hidden=hidden,
        readable=_resolved(readable),
        needed=(*_resolved(needed), *needed),
        network=networked(session),
    )


def _installations(launch: Launch, cwd: Path) -> Iterator[Path]:
    """Where the programs that a command may want are, and the files that they read."""
    yield from (Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parents[1])
    yield from (Path("/etc/resolv.conf"), Path("/run/current-system"))
    names = ("PATH", "PYTHONPATH", "HOME", "VIRTUAL_ENV", "CONDA_PREFIX")
    listed = [Path(each) for name in names for each in launch.env.get(name, "").split(os.pathsep)]
    programs = [Path(launch.argv[0]), cwd / ".venv/bin/python"]
    programs = [program for program in programs if program.is_absolute()]
    for folder in (*listed, *(each.parent for each in (*programs, *_resolved(programs)))):
        if folder.is_absolute():
            yield from (folder, folder.parent) if folder.name == "bin" else (folder,)


def _resolved(each: Iterable[Path | str]) -> tuple[Path, ...]:
    return tuple(dict.fromkeys(Path(os.path.realpath(path)) for path in each))
