"""CPU for 100 concurrent sessions of 20 steps, in one process."""

from fractions import Fraction
from functools import partial

from bench.contestants import pydantic_ai, treadle_library
from bench.reading import read_for, warm_up
from bench.table import Row


async def measure(quick: bool) -> list[Row]:
    count, steps = (10, 5) if quick else (100, 20)
    await warm_up(treadle_library, pydantic_ai)
    ours, theirs = [
        (await read_for(partial(each, sessions=count), steps, sessions=count)).used.cpu_seconds
        for each in (treadle_library, pydantic_ai)
    ]
    name = f"CPU for {count} concurrent sessions of {steps} steps"
    return [Row(name, "s", ours, ("pydantic-ai", theirs), Fraction(1, 10))]
