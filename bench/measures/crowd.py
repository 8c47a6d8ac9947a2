"""Peak memory for 1,000 sessions at once, with 256 requests in flight and 1,024 open files."""

import asyncio
import resource
from contextlib import suppress
from functools import partial

from bench.contestants import IN_FLIGHT, treadle_library
from bench.programs.meter import OPEN_FILES
from bench.reading import read_for, warm_up
from bench.table import Row

LONGEST_HOLD_SECONDS = 5


class Gate:
    """Holds replies until `IN_FLIGHT` requests are open, and notes how crowded it gets."""

    def __init__(self, steps: int) -> None:
        self.steps = steps
        self.held = self.most_held = 0
        self.under_way = self.most_under_way = 0
        self._full = asyncio.Event()

    async def hold(self, step: int) -> None:
        self.under_way += step == 0
        self.most_under_way = max(self.most_under_way, self.under_way)
        self.held += 1
        self.most_held = max(self.most_held, self.held)
        full = self._full
        if self.held >= IN_FLIGHT:
            self._full = asyncio.Event()
            full.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_HOLD_SECONDS):
                await full.wait()
        self.held -= 1
        self.under_way -= step == self.steps


async def measure(quick: bool) -> list[Row]:
    count, steps = (IN_FLIGHT, 2) if quick else (1000, 20)
    # The server holds the other end of each socket, and macOS allows 256 files by default.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, OPEN_FILES), hard))
    await warm_up(treadle_library)
    gate = Gate(steps)
    contestant = partial(treadle_library, sessions=count)
    trial = await read_for(contestant, steps, sessions=count, before_reply=gate.hold)
    name = f"Peak memory for {count:,} sessions of {steps} steps, within {OPEN_FILES:,} open files"
    return [
        Row(name, "MB", trial.used.peak_mb, under=400),
        Row("Sessions under way at once in that run", "", gate.most_under_way, at_least=count),
        Row("Requests in flight at once in that run", "", gate.most_held, at_least=IN_FLIGHT),
    ]
