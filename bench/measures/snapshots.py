"""The time for a snapshot of a repository of 50,000 files, beside `git status`."""

import asyncio
import os
import statistics
import time
from collections.abc import Callable
from fractions import Fraction
from functools import partial

from bench.place import fresh_place
from bench.table import Row
from treadle.workspace import snapshots
from treadle.workspace.git import Git

FILES_PER_FOLDER = 50
ROUNDS = 9


async def measure(quick: bool) -> list[Row]:
    return await asyncio.to_thread(_measure, 500 if quick else 50_000)


def _measure(count: int) -> list[Row]:
    with fresh_place() as place:
        work = place.work.resolve()
        files = [work / f"d{n // FILES_PER_FOLDER}/f{n}.py" for n in range(count)]
        for file in files:
            file.parent.mkdir(exist_ok=True)
            file.write_text(f"# {file.name}\n" * 50)
        # As in a real checkout, no file is so new that git has to doubt its index.
        time.sleep(2 * snapshots.RACY_SECONDS)
        identity = {"user.name": "Bench", "user.email": "bench@example.invalid"}
        git = Git(work, {"GIT_CONFIG_GLOBAL": os.devnull}, identity)
        for command in (("init",), ("add", "."), ("commit", "-qm", "Files")):
            git.run(*command)

        def take() -> None:
            snapshots.take(snapshots.store_for(place.home, work))

        first, ours, theirs = _seconds(take), [], []
        for file in files[:: count // ROUNDS][:ROUNDS]:
            file.write_text("changed\n")
            theirs.append(_seconds(partial(git.run, "status", "--porcelain")))
            ours.append(_seconds(take))
    later, status = (1000 * statistics.median(each) for each in (ours, theirs))
    return [
        Row(f"First snapshot of {count:,} files", "s", first),
        Row("A later snapshot, one file changed", "ms", later, ("git status", status), Fraction(2)),
    ]


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
