"""CPU and peak memory for one session of 1,000 steps.

Codex reads only through a shell. Beside it, Treadle runs the same command over the same API.
"""

from fractions import Fraction

from bench.contestants import codex, pi, pydantic_ai, treadle_responses, treadle_run
from bench.reading import read_for, warm_up
from bench.table import Row


async def measure(quick: bool) -> list[Row]:
    steps = 30 if quick else 1000
    return await _reads(steps) + await _commands(steps)


async def _reads(steps: int) -> list[Row]:
    contestants = (treadle_run, pi, pydantic_ai)
    await warm_up(*contestants)
    ours, pis, pydantics = [(await read_for(each, steps)).used for each in contestants]
    cpu = f"CPU for {steps:,} steps, each a 1 KB read"
    memory = "Peak memory in that run"
    return [
        Row(cpu, "s", ours.cpu_seconds, ("pi", pis.cpu_seconds), Fraction(1, 6)),
        Row(cpu, "s", ours.cpu_seconds, ("pydantic-ai", pydantics.cpu_seconds), Fraction(1, 25)),
        Row(memory, "MB", ours.peak_mb, ("pi", pis.peak_mb), under=80),
        Row(memory, "MB", ours.peak_mb, ("pydantic-ai", pydantics.peak_mb)),
    ]


async def _commands(steps: int) -> list[Row]:
    contestants = (treadle_responses, codex)
    await warm_up(*contestants)
    ours, theirs = [(await read_for(each, steps, by_shell=True)).used for each in contestants]
    cpu = f"CPU for {steps:,} steps, each a `cat` of 1 KB"
    return [
        Row(cpu, "s", ours.cpu_seconds, ("Codex", theirs.cpu_seconds)),
        Row("Peak memory in that run", "MB", ours.peak_mb, ("Codex", theirs.peak_mb)),
    ]
