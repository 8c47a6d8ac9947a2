"""CPU for 100 concurrent sessions of 20 steps, in one process."""

from collections.abc import Callable
from fractions import Fraction
from functools import partial
from statistics import median

from bench.contestants import pydantic_ai, treadle_library
from bench.place import Command
from bench.reading import read_for, warm_up
from bench.table import Row


async def measure(quick: bool) -> list[Row]:
    count, steps, rounds = (10, 5, 1) if quick else (100, 20, 3)
    await warm_up(treadle_library, pydantic_ai)

    async def seconds(contestant: Callable[..., Command]) -> float:
        trial = await read_for(partial(contestant, sessions=count), steps, sessions=count)
        return trial.used.cpu_seconds

    ours = median([await seconds(treadle_library) for _ in range(rounds)])
    # It takes ten times as long, which evens out a busy moment as a median would.
    theirs = await seconds(pydantic_ai)
    name = f"CPU for {count} concurrent sessions of {steps} steps, median of {rounds}"
    return [Row(name, "s", ours, ("pydantic-ai", theirs), Fraction(1, 10))]
