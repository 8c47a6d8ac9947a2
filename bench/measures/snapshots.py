"""What a large repository adds to each command, over a small one, beside `git status` in it."""

import asyncio
import os
import shutil
import time
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from statistics import median

from bench.contestants import treadle, treadle_run
from bench.install import BenchError
from bench.place import Place, fresh_place
from bench.repositories import LARGE, SMALL, check_out, count_files
from bench.server import serve
from bench.table import Row
from treadle.testing import Turn, bash, say
from treadle.workspace.git import Git
from treadle.workspace.snapshots.incremental import RACY_SECONDS

COMMANDS = 12
# A hosted model takes at least about this long over its first reply.
REPLY_SECONDS = 2.0
# Both projects track this file.
EDITED = "PKG-INFO"
CONFIG = '[permissions]\ndeny = ["read(.env)", "read(*.pem)", "write(*.lock)"]\n'


async def measure(quick: bool) -> list[Row]:
    runs = 1 if quick else 5
    added, statuses = [], []
    with fresh_place() as small, fresh_place() as large:
        _, git = (_repository(*each) for each in ((SMALL, small), (LARGE, large)))
        # As in a real checkout, no file is so new that a snapshot has to doubt its times.
        await asyncio.sleep(2 * RACY_SECONDS)
        os.sync()
        await _commands(small)
        for _ in range(runs):
            statuses += [1000 * _status_seconds(git) for _ in range(5)]
            pairs = zip(await _commands(large), await _commands(small), strict=True)
            more, less = [(await _commands(at, 2, REPLY_SECONDS))[0] for at in (large, small)]
            added.append([more - less, *(more - less for more, less in pairs)])
        name = f"What {count_files(git):,} files add to"
    awaited, first, later = map(median, zip(*added, strict=True))
    status = ("git status", median(statuses))
    return [
        Row(f"{name} the first command, after a reply of 2 s", "ms", awaited, status, Fraction(3)),
        Row(f"{name} the first command", "ms", first, status, Fraction(8)),
        Row(f"{name} each later command", "ms", later, status, Fraction(3)),
    ]


async def _commands(place: Place, count: int = COMMANDS, delay: float = 0) -> tuple[float, float]:
    """The milliseconds of the first command and of a later one, with a new home.

    The model takes `delay` seconds over its first reply, which do not count.
    """

    async def reply(body: bytes) -> Turn:
        if (step := len(server.arrivals)) == 1:
            await asyncio.sleep(delay)
        return bash(place.if_confined(f"echo {step} >> {EDITED}")) if step <= count else done

    done, edited = say("Done."), place.work / EDITED
    before = edited.read_text()
    shutil.rmtree(place.treadle_home, ignore_errors=True)
    async with serve(reply) as server:
        command = treadle_run(server.url)
        await place.run(replace(command, home_files={".treadle/config.toml": CONFIG}))
    if len(edited.read_text().removeprefix(before).split()) != count:
        raise BenchError("the commands did not all run under the sandbox")
    await place.run(treadle("undo"))
    if edited.read_text() != before:
        raise BenchError("`treadle undo` did not take the commands back, so snapshots are missing")
    first, *later = (b.time - a.time for a, b in pairwise(server.arrivals))
    return 1000 * (first - delay), 1000 * median(later)


def _repository(project: tuple[str, str], place: Place) -> Git:
    """Checks the project out, with a file that is both ignored and denied."""
    git = check_out(project, place.work)
    (place.work / ".git/info").mkdir(exist_ok=True)
    (place.work / ".git/info/exclude").write_text(".env\n")
    (place.work / ".env").write_text("DEBUG=1\n")
    return git


def _status_seconds(git: Git) -> float:
    began = time.perf_counter()
    git.run("status", "--porcelain")
    return time.perf_counter() - began
