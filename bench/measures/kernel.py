"""The Python kernel: a warm cell, the CPU of 1,000 sub-calls, and memory for a large input."""

import statistics
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

from bench import contestants, install
from bench.install import BenchError
from bench.place import PROGRAMS, Command, Used, fresh_place
from bench.server import Arrival, serve
from bench.table import Row
from treadle.testing import Turn, call, say

RLMS = "0.1.3"
# Only a sub-call's request holds this: the cell that makes it joins the two halves.
MARK = b"SUB-CALL"
PROMPTS = "['SUB-' + f'CALL {n} ' + 'x' * 1000 for n in range(%d)]"
LINE = "x" * 99 + "\n"


def ours(url: str, *options: str) -> Command:
    # The meter waits for the kernel, and so counts it.
    files = {".treadle/config.toml": "kernel.idle_seconds = 1\n"}
    return replace(contestants.treadle_run(url, *options), home_files=files)


def rlms(url: str) -> Command:
    python = install.python_package("rlms", RLMS)
    contestants.versions["rlms"] = RLMS
    return Command([python, PROGRAMS / "rlms_batch.py", url, "Ask the questions."])


async def trial(
    contestant: Callable[[str], Command], turns: list[Turn], sub_calls: int = 0, lines: int = 0
) -> tuple[Used, list[Arrival]]:
    left = turns[::-1]

    async def reply(body: bytes) -> Turn:
        return say("An answer.") if MARK in body or not left else left.pop()

    with fresh_place() as place:
        (place.work / "data.txt").write_text(LINE * lines)
        async with serve(reply) as server:
            used = await place.run(contestant(server.url))
    if len(server.arrivals) != (expected := len(turns) + sub_calls):
        raise BenchError(
            f"{len(server.arrivals)} requests were made, where {expected} are expected"
        )
    return used, server.arrivals


async def batch(count: int) -> tuple[Used, Used]:
    prompts = PROMPTS % count
    cell = call("python", code=f"final(len(llm_map({prompts})))")
    code = f"answer['content'] = str(len(llm_query_batched({prompts})))\nanswer['ready'] = True"
    theirs, _ = await trial(rlms, [say(f"```repl\n{code}\n```")], count)
    return (await trial(ours, [cell], count))[0], theirs


async def measure(quick: bool) -> list[Row]:
    cells, count, lines = (10, 30, 10_000) if quick else (100, 1000, 500_000)
    await batch(1)
    own, theirs = await batch(count)
    _, arrivals = await trial(ours, [*[call("python", code="1 + 1")] * cells, say("Done.")])
    step = statistics.median(after.time - before.time for before, after in pairwise(arrivals))
    counting = call("python", code=f"assert input.count('\\n') == {lines}\nfinal('Done.')")
    large, _ = await trial(lambda url: ours(url, "--input", "data.txt"), [counting], lines=lines)
    size = len(LINE) * lines / 1e6
    cpu = f"CPU for {count:,} sub-calls of 1 KB"
    return [
        Row("A whole step that runs a warm cell", "ms", step * 1000, under=5),
        Row(cpu, "s", own.cpu_seconds, ("rlms", theirs.cpu_seconds), Fraction(1, 3)),
        Row(f"Peak memory with an input of {size:g} MB", "MB", large.peak_mb, under=3 * size),
    ]
