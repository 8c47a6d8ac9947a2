"""A run of 10,000 steps in a 32,000-token window: late steps, memory, and resuming it."""

import time
from fractions import Fraction
from statistics import median

from bench.billing import ASKS_FOR_A_SUMMARY
from bench.contestants import treadle_run
from bench.install import BenchError
from bench.place import Command, Used, fresh_place
from bench.reading import DATA, seconds_to_request, spelt_anew, warm_up
from bench.server import serve
from bench.table import Row
from treadle.testing import Turn, call, say
from treadle.testing.stream import tokens_in

WINDOW = 32_000
SUMMARY = "I have read data.txt many times, and go on doing so. " * 40
TARGET = Fraction(3, 2)


class Reader:
    """Reads the same file until its steps are spent, and notes when each was asked for."""

    def __init__(self, steps: int) -> None:
        self.steps = steps
        self.times: list[float] = []
        self.largest = 0

    async def __call__(self, body: bytes) -> Turn:
        self.largest = max(self.largest, tokens_in(body))
        if ASKS_FOR_A_SUMMARY.encode() in body:
            return say(SUMMARY)
        self.times.append(time.monotonic())
        path = spelt_anew("data.txt", len(self.times))
        return call("read", path=path) if len(self.times) <= self.steps else say("Done.")


async def measure(quick: bool) -> list[Row]:
    steps, starts = (1000, 1) if quick else (10_000, 9)
    tenth = steps // 10
    await warm_up(treadle_run)
    short, *_ = await _run(tenth, starts=0)
    long, times, fresh, resumed = await _run(steps, starts)
    first, last = (times[tenth] - times[0]) / tenth, (times[-1] - times[-1 - tenth]) / tenth
    step = f"A step among the last {tenth:,} of {steps:,}, in a {WINDOW:,}-token window"
    start = f"Start to first request when that session goes on, median of {starts}"
    return [
        Row(step, "ms", last * 1000, (f"its first {tenth:,}", first * 1000), TARGET),
        Row(
            f"Peak memory for {steps:,} steps",
            "MB",
            long.peak_mb,
            (f"{tenth:,} steps", short.peak_mb),
        ),
        Row(start, "s", median(resumed), ("a new session", median(fresh)), TARGET),
    ]


async def _run(steps: int, starts: int) -> tuple[Used, list[float], list[float], list[float]]:
    """The run and its steps' times, then the start-up times of new sessions and of this one."""
    reader = Reader(steps)
    with fresh_place() as place:
        (place.work / "data.txt").write_bytes(DATA)
        async with serve(reader) as server:

            def command(session: str) -> Command:
                return treadle_run(server.url, f"--context-window={WINDOW}", f"--session={session}")

            used = await place.run(command("long"))
            times = list(reader.times)
            if len(times) != steps + 1 or reader.largest > WINDOW:
                raise BenchError(f"{len(times)} steps, with up to {reader.largest} tokens in one")
            fresh, resumed = [], []
            for number in range(starts):
                fresh.append(await seconds_to_request(place, server, command(f"new{number}")))
                resumed.append(await seconds_to_request(place, server, command("long")))
    return used, times, fresh, resumed
