"""A clock for outages on which minutes pass in seconds."""

import time

from treadle.runtime import outages
from treadle.runtime.concurrency import Signal

SPEED = 200


class FastClock(outages.Clock):
    """It reads the same in every process, so a wait goes on across a kill."""

    def now(self) -> float:
        return time.time() * SPEED

    async def wait(self, signal: Signal, seconds: float) -> None:
        await signal.wait(seconds / SPEED)


def speed_up() -> None:
    outages.clock = FastClock()
    outages.QUICK_SECONDS /= SPEED
