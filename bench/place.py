"""A fresh home and working directory, and the metered processes that run in them."""

import asyncio
import json
import os
import shlex
import signal
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bench.install import CACHE, BenchError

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
    """CPU is that of the whole process tree; the peak is that of its largest process."""

    began: float
    cpu_seconds: float
    peak_mb: float


class Place:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.home = root / "home"
        self.work = root / "work"
        self.home.mkdir()
        self.work.mkdir()
        self._outside = root / "outside"
        self._outside.touch()

    def if_confined(self, command: str) -> str:
        """A line that runs `command` only where a sandbox forbids writes outside the project."""
        return f"test -w {shlex.quote(str(self._outside))} || {{ {command}; }}"

    def furnish(self, command: Command) -> dict[str, str]:
        """Writes the command's files, and returns an environment that holds nothing else."""
        for name, text in command.home_files.items():
            (self.home / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.home / name).write_text(text)
        env = {"PATH": os.defpath, "HOME": str(self.home), "LANG": "C.UTF-8"}
        return {**env, "PYTHONPYCACHEPREFIX": str(BYTECODE), **command.env}

    async def run(self, command: Command) -> Used:
        """Run to a successful end, with no input."""
        folder = Path(tempfile.mkdtemp(dir=self.root))
        with open(folder / "output", "wb") as output:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-IS", PROGRAMS / "meter.py", folder / "used", *command.words),
                cwd=self.work,
                env=self.furnish(command),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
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
