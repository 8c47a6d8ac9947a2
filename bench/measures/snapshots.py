"""What a repository's size adds to each command in the default mode, beside `git status`."""

import os
import statistics
import time
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

from bench.contestants import treadle_run
from bench.install import BenchError
from bench.place import fresh_place
from bench.server import serve
from bench.table import Row
from treadle.testing import Turn, bash, say
from treadle.workspace.git import Git
from treadle.workspace.snapshot_taking import RACY_SECONDS

FILES_PER_FOLDER = 50
COMMANDS = 12
RUNS = 5
CONFIG = '[permissions]\ndeny = ["read(.env)", "read(*.pem)", "write(*.lock)"]\n'
IDENTITY = {"user.name": "Bench", "user.email": "bench@example.invalid"}


async def measure(quick: bool) -> list[Row]:
    count, runs = (500, 1) if quick else (20_000, RUNS)
    trials = [(await _trial(1), await _trial(count)) for _ in range(runs)]
    first, later = (
        statistics.median(large[part] - small[part] for small, large in trials) for part in (0, 1)
    )
    status = ("git status", statistics.median(large[2] for _, large in trials))
    return [
        Row(f"What {count:,} files add to the first command", "ms", first, status, Fraction(8)),
        Row("What they add to each later one", "ms", later, status, Fraction(3)),
    ]


async def _trial(count: int) -> tuple[float, float, float]:
    """The milliseconds of the first command, of a later one, and of `git status`."""

    async def reply(body: bytes) -> Turn:
        step = len(server.arrivals)
        return bash(f"echo {step} >> d0/f0.py") if step <= COMMANDS else say("Done.")

    with fresh_place() as place:
        git = _repository(place.work.resolve(), count)
        status = statistics.median(_status_seconds(git) for _ in range(9))
        async with serve(reply) as server:
            command = treadle_run(server.url, "--mode", "auto")
            await place.run(replace(command, home_files={".treadle/config.toml": CONFIG}))
        if not (place.work / "d0/f0.py").read_text().endswith(f"\n{COMMANDS}\n"):
            raise BenchError("the commands did not all run")
    first, *later = (b.time - a.time for a, b in pairwise(server.arrivals))
    return 1000 * first, 1000 * statistics.median(later), 1000 * status


def _repository(work: Path, count: int) -> Git:
    """Packed, as after a clone, and with a file that is both ignored and denied."""
    for number in range(count):
        file = work / f"d{number // FILES_PER_FOLDER}/f{number}.py"
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"# {file.name}\n" * 50)
    (work / ".gitignore").write_text(".env\n")
    (work / ".env").write_text("DEBUG=1\n")
    # As in a real checkout, no file is so new that git has to doubt its index.
    time.sleep(2 * RACY_SECONDS)
    git = Git(work, {"GIT_CONFIG_GLOBAL": os.devnull}, IDENTITY)
    for command in (("init",), ("add", "."), ("commit", "-qm", "Files"), ("gc", "-q")):
        git.run(*command)
    os.sync()
    return git


def _status_seconds(git: Git) -> float:
    began = time.perf_counter()
    git.run("status", "--porcelain")
    return time.perf_counter() - began
