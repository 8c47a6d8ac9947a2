"""The time until a worktree with 50,000 files of dependencies is ready, beside `cp -a` of them."""

import asyncio
import os
import statistics
import subprocess
import time
from fractions import Fraction
from pathlib import Path

from bench.install import BenchError
from bench.place import fresh_place
from bench.repositories import commit_all
from bench.table import Row
from treadle.workspace.worktrees.ignored_sync import keep_spares
from treadle.workspace.worktrees.lifecycle import create_worktree
from treadle.workspace.worktrees.populate import populate
from treadle.workspace.worktrees.worktree import Worktree

FILES_PER_FOLDER = 10
FOLDERS_PER_PACKAGE = 5
FILE_BYTES = 12_000
ROUNDS = 3


async def measure(quick: bool) -> list[Row]:
    return await asyncio.to_thread(_measure, 500 if quick else 50_000)


def _measure(count: int) -> list[Row]:
    with fresh_place() as place:
        work = place.work.resolve()
        _make_project(work, count)
        plain, first, early, later = [], [], [], []
        for number in range(ROUNDS):
            os.sync()
            began = time.perf_counter()
            subprocess.run(["cp", "-a", work / "node_modules", f"{work}.{number}"], check=True)
            plain.append(time.perf_counter() - began)
            task, one, two = (Worktree.named(place.home, f"{name}{number}") for name in "abc")
            first.append(_seconds_to_make(task, work, count))
            early.append(_seconds_to_make(one, task.path, count))
            keep_spares(one, task)
            later.append(_seconds_to_make(two, task.path, count))
    peer = ("cp -a", statistics.median(plain))
    what = f"A worktree with {count:,} files of dependencies"
    return [
        Row(what, "s", statistics.median(first), peer, Fraction(6, 5)),
        Row("That of a team's first step", "s", statistics.median(early), peer),
        Row("That of a team's later step", "s", statistics.median(later), peer),
    ]


def _make_project(work: Path, count: int) -> None:
    for number in range(count):
        folder = number // FILES_PER_FOLDER
        file = work / f"node_modules/p{folder // FOLDERS_PER_PACKAGE}/d{folder}/f{number}.js"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"x" * FILE_BYTES)
    (work / ".gitignore").write_text("node_modules/\n")
    commit_all(work)


def _seconds_to_make(worktree: Worktree, source: Path, count: int) -> float:
    os.sync()
    began = time.perf_counter()
    populate(worktree, create_worktree(worktree, source), os.environ, (), lambda done, of: None)
    seconds = time.perf_counter() - began
    if (found := sum(len(files) for *_, files in os.walk(worktree.path / "node_modules"))) != count:
        raise BenchError(f"the worktree has {found} of the {count} files")
    return seconds
