"""CPU and peak memory for one session of 1,000 steps."""

from fractions import Fraction

from bench.contestants import pi, pydantic_ai, treadle_run
from bench.reading import read_for, warm_up
from bench.table import Row


async def measure(quick: bool) -> list[Row]:
    steps = 30 if quick else 1000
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
