"""A fresh home and working directory, and the metered processes that run in them."""

import asyncio
import json
import os
import shlex
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from bench.install import CACHE, BenchError
from treadle.app.wiring import open_runtime

PROGRAMS = Path(__file__).parent / "programs"
BYTECODE = CACHE / "bytecode"
TIMEOUT_SECONDS = 600
OUTPUT_SHOWN = 2000


@dataclass(frozen=True)
class Command:
    """What to run, with the variables and the files in its home that it needs."""

    words: Sequence[str | Path]
    env: Mapping[str, str] = field(default_factory=dict)
    home_files: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Used:
    """The seconds are the command's own, the CPU its whole tree's, the peak its largest part's."""

    began: float
    seconds: float
    cpu_seconds: float
    peak_mb: float


class Place:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.home = root / "home"
        self.work = root / "work"
        self.treadle_home = self.home / ".treadle"
        self.home.mkdir()
        self.work.mkdir()
        # A file that only a process outside a sandbox can write.
        self.outside = root / "outside"
        self.outside.touch()

    def if_confined(self, command: str) -> str:
        """A line that runs `command` only where a sandbox forbids writes outside the project."""
        return f"test -w {shlex.quote(str(self.outside))} || {{ {command}; }}"

    def furnish(self, command: Command) -> dict[str, str]:
        """Writes the command's files, and returns an environment that holds nothing else."""
        for name, text in command.home_files.items():
            (self.home / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.home / name).write_text(text)
        env = {"PATH": os.defpath, "HOME": str(self.home), "LANG": "C.UTF-8"}
        return {**env, "PYTHONPYCACHEPREFIX": str(BYTECODE), **command.env}

    async def fill_store(self, write: Callable[..., None], *arguments: object) -> None:
        """Calls `write` with a transaction on the store of this home, and with the arguments."""
        async with open_runtime(self.treadle_home, {}) as runtime:
            await runtime.db.write(write, *arguments)

    async def spawn(
        self, command: Command, output: IO[bytes] | int = asyncio.subprocess.DEVNULL
    ) -> asyncio.subprocess.Process:
        """Starts the command with no input and no meter, in a process group of its own."""
        return await asyncio.create_subprocess_exec(
            *command.words,
            cwd=self.work,
            env=self.furnish(command),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    async def run(self, command: Command) -> Used:
        """Run to a successful end, with no input."""
        folder = Path(tempfile.mkdtemp(dir=self.root))
        metered = [sys.executable, "-IS", PROGRAMS / "meter.py", folder / "used", *command.words]
        with open(folder / "output", "wb") as output:
            process = await self.spawn(replace(command, words=metered), output)
        if problem := await _outcome(process):
            tail = (folder / "output").read_text(errors="replace")[-OUTPUT_SHOWN:]
            raise BenchError(f"{' '.join(map(str, command.words))} {problem}:\n{tail}")
        return Used(**json.loads((folder / "used").read_text()))


async def _outcome(process: asyncio.subprocess.Process) -> str | None:
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            code = await process.wait()
        return f"exited with {code}" if code else None
    except TimeoutError:
        return f"took more than {TIMEOUT_SECONDS} s"
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            await process.wait()


@contextmanager
def fresh_place() -> Iterator[Place]:
    # The temporary directory is often in memory, where a sync would cost Treadle nothing.
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="run-", dir=CACHE) as root:
        yield Place(Path(root))
