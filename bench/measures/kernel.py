"""The Python kernel: a warm cell, the CPU of 1,000 sub-calls, and memory for a large input."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from statistics import median

from bench import contestants, install
from bench.install import BenchError
from bench.place import PROGRAMS, Command, Place, Used, fresh_place
from bench.server import Arrival, serve
from bench.table import Row
from treadle.app.wiring import open_runtime
from treadle.core.events import Intent, ToolResult
from treadle.store import log
from treadle.testing import Turn, call, say

RLMS = "0.1.3"
# Only a sub-call's request holds this: the cell that makes it joins the two halves.
MARK = b"SUB-CALL"
PROMPTS = "['SUB-' + f'CALL {n} ' + 'x' * 1000 for n in range(%d)]"
LINE = "x" * 99 + "\n"


def ours(url: str, *options: str) -> Command:
    # The meter waits for the kernel, and so counts it.
    files = {".treadle/config.toml": "kernel.idle_timeout = 1\n"}
    return replace(contestants.treadle_run(url, *options), home_files=files)


def rlms(url: str) -> Command:
    python = install.python_package("rlms", RLMS)
    contestants.versions["rlms"] = RLMS
    return Command([python, PROGRAMS / "rlms_batch.py", url, "Ask the questions."])


async def trial(
    place: Place, contestant: Callable[[str], Command], turns: list[Turn], sub_calls: int = 0
) -> tuple[Used, list[Arrival]]:
    left = turns[::-1]

    async def reply(body: bytes) -> Turn:
        return say("An answer.") if MARK in body or not left else left.pop()

    async with serve(reply) as server:
        used = await place.run(contestant(server.url))
    if len(server.arrivals) != (expected := len(turns) + sub_calls):
        raise BenchError(
            f"{len(server.arrivals)} requests were made, where {expected} are expected"
        )
    return used, server.arrivals


def _confined_cell(place: Place, code: str) -> Turn:
    """A cell that fails at once unless the kernel is under the sandbox."""
    check = f"import os\nassert not os.access({str(place.outside)!r}, os.W_OK)"
    return call("python", code=f"{check}\n{code}")


async def batch(count: int) -> tuple[float, float]:
    """The CPU seconds of Treadle and of rlms."""
    prompts = PROMPTS % count
    code = f"answer['content'] = str(len(llm_query_batched({prompts})))\nanswer['ready'] = True"
    with fresh_place() as place:
        theirs, _ = await trial(place, rlms, [say(f"```repl\n{code}\n```")], count)
        cell = _confined_cell(place, f"final(len(llm_map({prompts})))")
        own, _ = await trial(place, ours, [cell], count)
    return own.cpu_seconds, theirs.cpu_seconds


async def warm_cells(count: int) -> tuple[float, float]:
    """The median seconds from a cell's intent to its result, and of the step around them."""
    turns = [*(call("python", code=f"{n} + {2 - n}") for n in range(count)), say("Done.")]
    with fresh_place() as place:
        _, arrivals = await trial(place, lambda url: ours(url, "--session", "cells"), turns)
        async with open_runtime(place.treadle_home, {}) as runtime:
            records = await runtime.db.read(log.read, "cells", limit=10 * count)
    began = {each.event.call: each.at for each in records if isinstance(each.event, Intent)}
    cells = [
        each.at - began[each.event.call]
        for each in records
        if isinstance(each.event, ToolResult) and each.event.text.strip() == "2"
    ]
    if len(cells) != count:
        raise BenchError(f"{len(cells)} of {count} cells gave the right answer")
    return median(cells), median(after.time - before.time for before, after in pairwise(arrivals))


async def large_input(lines: int) -> Used:
    counting = call("python", code=f"assert input.count('\\n') == {lines}\nfinal('Done.')")
    with fresh_place() as place:
        (place.work / "data.txt").write_text(LINE * lines)
        used, _ = await trial(place, lambda url: ours(url, "--input", "data.txt"), [counting])
    return used


async def measure(quick: bool) -> list[Row]:
    cells, count, lines = (10, 30, 10_000) if quick else (100, 1000, 500_000)
    rounds = 1 if quick else 5
    await batch(1)
    own, theirs = map(median, zip(*[await batch(count) for _ in range(rounds)], strict=True))
    cell, step = await warm_cells(cells)
    large = await large_input(lines)
    size = len(LINE) * lines / 1e6
    cpu = f"CPU for {count:,} sub-calls of 1 KB, median of {rounds}"
    return [
        Row(f"A warm cell, from intent to result, median of {cells}", "ms", cell * 1000, under=5),
        Row("The whole step around that cell", "ms", step * 1000),
        Row(cpu, "s", own, ("rlms", theirs), Fraction(1, 3)),
        Row(f"Peak memory with an input of {size:g} MB", "MB", large.peak_mb, under=3 * size),
    ]
