"""CPU and peak memory for 1,000 sandboxed commands in a small repository, beside Codex.

Each runs under its own sandbox, and both speak the Responses API.
"""

from fractions import Fraction

from bench.contestants import codex, treadle_responses
from bench.reading import in_turns
from bench.table import Row


async def measure(quick: bool) -> list[Row]:
    steps = 30 if quick else 1000
    contestants = [treadle_responses, codex]
    (cpu, peak), (their_cpu, their_peak) = await in_turns(contestants, 1, steps, by_shell=True)
    name = f"{steps:,} sandboxed commands"
    return [
        Row(f"CPU for {name}", "s", cpu, ("Codex", their_cpu), Fraction(1, 2)),
        Row(f"Peak memory for {name}", "MB", peak, ("Codex", their_peak)),
    ]
