"""CPU and peak memory for one session of 1,000 reads in a small repository, beside pi."""

from fractions import Fraction

from bench.contestants import pi, treadle_run
from bench.reading import in_turns
from bench.table import Row


async def measure(quick: bool) -> list[Row]:
    steps, rounds = (30, 1) if quick else (1000, 3)
    (cpu, peak), (pis_cpu, pis_peak) = await in_turns([treadle_run, pi], rounds, steps)
    name = f"{steps:,} reads of 1 KB, median of {rounds}"
    return [
        Row(f"CPU for {name}", "s", cpu, ("pi", pis_cpu), Fraction(1, 8)),
        Row(f"Peak memory for {name}", "MB", peak, ("pi", pis_peak), under=80),
    ]
