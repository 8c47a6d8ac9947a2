"""CPU for 100 concurrent sessions of 20 steps, in one process."""

from fractions import Fraction
from functools import partial
from statistics import median

from bench.contestants import pydantic_ai, treadle_library
from bench.reading import read_for, warm_up
from bench.table import Row


async def measure(quick: bool) -> list[Row]:
    count, steps, rounds = (10, 5, 1) if quick else (100, 20, 3)
    contestants = [partial(each, sessions=count) for each in (treadle_library, pydantic_ai)]
    await warm_up(treadle_library, pydantic_ai)
    seconds = [
        [(await read_for(each, steps, sessions=count)).used.cpu_seconds for each in contestants]
        for _ in range(rounds)
    ]
    ours, theirs = map(median, zip(*seconds, strict=True))
    name = f"CPU for {count} concurrent sessions of {steps} steps, median of {rounds}"
    return [Row(name, "s", ours, ("pydantic-ai", theirs), Fraction(1, 10))]
