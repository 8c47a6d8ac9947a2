"""The same 1,000 reads beside pydantic-ai, which is too slow to be run three times."""

from fractions import Fraction

from bench.contestants import pydantic_ai, treadle_run
from bench.reading import in_turns
from bench.table import Row


async def measure(quick: bool) -> list[Row]:
    steps = 30 if quick else 1000
    (cpu, peak), (their_cpu, their_peak) = await in_turns([treadle_run, pydantic_ai], 1, steps)
    name = f"{steps:,} reads of 1 KB, one trial"
    return [
        Row(f"CPU for {name}", "s", cpu, ("pydantic-ai", their_cpu), Fraction(1, 25)),
        Row(f"Peak memory for {name}", "MB", peak, ("pydantic-ai", their_peak)),
    ]
