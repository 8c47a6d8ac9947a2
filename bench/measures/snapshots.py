"""What a repository's size adds to each command in the default mode, beside `git status`."""

import os
import shutil
import statistics
import time
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

from bench.contestants import treadle_run
from bench.install import BenchError
from bench.place import Place, fresh_place
from bench.server import serve
from bench.table import Row
from treadle.testing import Turn, bash, say
from treadle.workspace.git import Git
from treadle.workspace.snapshots.incremental import RACY_SECONDS

FILES_PER_FOLDER = 50
COMMANDS = 12
RUNS = 5
CONFIG = '[permissions]\ndeny = ["read(.env)", "read(*.pem)", "write(*.lock)"]\n'
IDENTITY = {"user.name": "Bench", "user.email": "bench@example.invalid"}


async def measure(quick: bool) -> list[Row]:
    count, runs = (500, 1) if quick else (20_000, RUNS)
    added, statuses = [], []
    with fresh_place() as small, fresh_place() as large:
        _repository(small.work.resolve(), 1)
        git = _repository(large.work.resolve(), count)
        await _commands(small)
        for _ in range(runs):
            statuses += [1000 * _status_seconds(git) for _ in range(5)]
            pairs = zip(await _commands(large), await _commands(small), strict=True)
            added.append([more - less for more, less in pairs])
    first, later = map(statistics.median, zip(*added, strict=True))
    status = ("git status", statistics.median(statuses))
    return [
        Row(f"What {count:,} files add to the first command", "ms", first, status, Fraction(8)),
        Row("What they add to each later one", "ms", later, status, Fraction(3)),
    ]


async def _commands(place: Place) -> tuple[float, float]:
    """The milliseconds of the first command and of a later one, with a new home."""

    async def reply(body: bytes) -> Turn:
        step = len(server.arrivals)
        return bash(f"echo {step} >> d0/f0.py") if step <= COMMANDS else say("Done.")

    shutil.rmtree(place.home / ".treadle", ignore_errors=True)
    (place.work / "d0/f0.py").write_text("")
    async with serve(reply) as server:
        command = treadle_run(server.url, "--mode", "auto")
        await place.run(replace(command, home_files={".treadle/config.toml": CONFIG}))
    if len((place.work / "d0/f0.py").read_text().split()) != COMMANDS:
        raise BenchError("the commands did not all run")
    first, *later = (b.time - a.time for a, b in pairwise(server.arrivals))
    return 1000 * first, 1000 * statistics.median(later)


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
