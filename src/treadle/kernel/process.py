"""Starts a session's kernel as a job, finds it again, and dismisses it."""

import asyncio
import mmap
import os
import shutil
import sys
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from treadle.core.errors import ToolError
from treadle.core.events import Reply, ToolResult
from treadle.core.state import State
from treadle.jobs.client import JobClient
from treadle.jobs.job import Job, Launch
from treadle.kernel import KERNEL, TOOL, KernelRecord
from treadle.kernel.program.saves import SAVE
from treadle.kernel.wire import KernelGone, Wire
from treadle.runtime.permissions import rules_for
from treadle.runtime.runtime import Runtime
from treadle.runtime.session import Session
from treadle.sandbox import confinement, network
from treadle.settings.project import project_root
from treadle.store import log, sessions
from treadle.store.sessions import SessionRow
from treadle.tools.bash import UNATTENDED
from treadle.util.files import digest

FOLDER = "kernels"
# How long a kernel has to save itself when it is sent away.
SAVE_SECONDS = 30.0
COMPLAINT_BYTES = 1500
# The working directory leaves the path first, so no file there stands in for a standard module.
BOOTSTRAP = """\
import sys
sys.path[:] = filter(None, sys.path)
if sys.version_info < (3, 9): sys.exit("the kernel needs Python 3.9 or newer")
sys.modules["kernel_program"] = package = type(sys)("kernel_program")
package.__path__ = [sys.argv.pop(1)]
from kernel_program.main import main
arguments, sys.argv[1:] = sys.argv[1:], []
main(*arguments)"""


def kernel_folder(job_client: JobClient, row: SessionRow) -> Path:
    identity = msgspec.json.encode([job_client.home, row.id, row.created])
    return job_client.folder.parent.resolve() / FOLDER / digest(identity, 16)


class KernelProcess:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.folder = kernel_folder(session.runtime.job_client, session.row)
        self._wire: Wire | None = None

    @property
    def record(self) -> KernelRecord | None:
        return _record(self._session.state, self.folder)

    @property
    def job(self) -> Job | None:
        return self._session.runtime.job_client.job(record.key) if (record := self.record) else None

    @property
    def alive(self) -> bool:
        return (job := self.job) is not None and _is_running(job)

    @property
    def accounted_for(self) -> bool:
        """Whether a kernel that does not run has left a record of every cell that it ran."""
        if (job := self.job) is None or (status := job.state()).reserved:
            return True
        if status.exit and status.exit.how == "unstarted":
            return True
        return f"closed {job.key}\n" in job.tail(COMPLAINT_BYTES).text

    def has_lost_result(self, cell: str) -> bool:
        """Whether a kernel closed after running the cell, and its last save is not here."""
        if (job := self.job) is None or f"last {cell}\n" not in job.tail(COMPLAINT_BYTES).text:
            return False
        with (
            suppress(OSError, ValueError),
            (self.folder / SAVE).open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as save,
        ):
            return save.rfind(cell.encode()) < 0
        return True

    def cause_of_death(self) -> str:
        job = self.job
        if job is None or (ending := job.state().exit) is None:
            return "nothing recorded how"
        said = job.tail(COMPLAINT_BYTES).text.replace(f"listening {job.key}\n", "").strip()
        if "Timeout (" in job.read(0, COMPLAINT_BYTES).text:
            return "the cell ran out of time and could not be interrupted"
        return f"{ending}\n{said}".strip()

    def matches(self, confined: bool) -> bool:
        """Whether the kernel has the sandbox and the directory that the next cell needs."""
        record, wanted = self.record, (self._sandbox(confined), str(self._session.cwd))
        return record is not None and (record.sandbox, record.cwd) == wanted

    async def start(self, confined: bool, after: str = "") -> str:
        """Starts a kernel, and ends any before it. Returns what the model should be told."""
        session, before, said = self._session, self.record, ""
        await self.dismiss()
        if before is None and (session.row.origin or _has_run_a_cell(session.state)):
            said = "[This is a new kernel. Any variables stayed with the session's origin.]"
        if before and not self.folder.exists():
            said = "[This is a new kernel. The old one's variables were cleared away.]"
        elif before and before.sandbox and not confined:
            # Loading a save runs code, and this one was written by code that had less.
            await asyncio.to_thread(shutil.rmtree, self.folder)
            said = "[This is a new kernel. Variables do not leave the sandbox, so none are back.]"
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        key = f"kernel-{os.urandom(12).hex()}"
        sandbox = self._sandbox(confined)
        record = KernelRecord(key, self.folder.name, sandbox, str(session.cwd), after)
        session.runtime.job_client.job(key).reserve()
        await session.commit(KERNEL.event(record))
        launch = self._launch(key)
        if confined:
            # What was allowed decides, even if the mode has changed since.
            launch = await confinement.enclose(session, launch, [self.folder], lasts=True)
        await session.runtime.job_client.job(key).start(launch)
        try:
            await self.connect()
        except KernelGone:
            await self.kill()
            raise ToolError(f"The kernel could not start: {self.cause_of_death()}") from None
        return said

    async def connect(self) -> Wire:
        if self._wire is None:
            job = self.job
            assert job
            self._wire = await Wire.connect(self.folder, job)
        return self._wire

    def disconnect(self) -> None:
        if self._wire:
            self._wire.close()
            self._wire = None

    async def dismiss(self) -> None:
        self.disconnect()
        if job := self.job:
            await _dismiss(job, self.folder)

    async def kill(self) -> None:
        self.disconnect()
        if job := self.job:
            await job.stop()

    def _sandbox(self, confined: bool) -> str:
        if not confined:
            return ""
        session = self._session
        mode, config = session.state.settings.grant.mode, session.environment.config.sandbox
        reach = [mode, config, network.networked(session), rules_for(session)]
        return digest(msgspec.json.encode(reach), 16)

    def _launch(self, key: str) -> Launch:
        cwd, environment = self._session.cwd, self._session.environment
        variables = self._session.command_env()
        python, config = _find_python(cwd, variables), environment.config.kernel
        own = (Path(__file__).with_name("program"), self.folder, key)
        argv = (python, "-c", BOOTSTRAP, *own, config.memory_mb, config.idle_timeout)
        env = {**variables, **UNATTENDED, "PWD": str(cwd), "MPLBACKEND": "agg"}
        return Launch([*map(str, argv)], cwd, env)


async def idle_kernel(runtime: Runtime, row: SessionRow) -> Job | None:
    """Returns the kernel that a finished session keeps running for its next run."""
    if (folder := kernel_folder(runtime.job_client, row)).exists():
        state = await runtime.db.read(log.load, row.id)
        if not state.unfinished and (record := _record(state, folder)):
            return job if _is_running(job := runtime.job_client.job(record.key)) else None
    return None


async def dismiss_idle(runtime: Runtime, top: str) -> None:
    row = await runtime.db.read(sessions.find, top)
    if job := await idle_kernel(runtime, row):
        await _dismiss(job, kernel_folder(runtime.job_client, row))


async def _dismiss(job: Job, folder: Path) -> None:
    """Asks a kernel to save itself and leave, and then stops its job."""
    if _is_running(job):
        with suppress(KernelGone, TimeoutError):
            async with asyncio.timeout(SAVE_SECONDS):
                with closing(await Wire.connect(folder, job)) as wire:
                    wire.send("quit")
                    await job.wait()
    await job.stop()


def _record(state: State, folder: Path) -> KernelRecord | None:
    record = KERNEL.get(state)
    return record if record and record.owner == folder.name else None


def _has_run_a_cell(state: State) -> bool:
    """Whether the session has had a kernel. Of an imported one, only the history tells."""
    replies = (turn for turn in state.history if isinstance(turn, Reply))
    cells = {call.id for reply in replies for call in reply.calls if call.name == TOOL}
    results = (turn for turn in state.history if isinstance(turn, ToolResult))
    return bool(KERNEL.get(state)) or any(r.call in cells and not r.is_error for r in results)


def _is_running(job: Job) -> bool:
    status = job.state()
    return not status.gone and status.exit is None


def _find_python(cwd: Path, env: Mapping[str, str]) -> Path:
    """Finds the Python of the project's virtual environment, the active one's, or Treadle's own."""
    venvs = [at / name for at in (cwd, project_root(cwd)) for name in (".venv", "venv")]
    venvs += [Path(env[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if env.get(name)]
    programs = (venv / "bin/python" for venv in venvs)
    return next((each for each in programs if os.access(each, os.X_OK)), Path(sys.executable))
