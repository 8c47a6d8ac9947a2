"""The concurrency limit and the back-off that all requests to one provider share."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from treadle.core.live import Notice
from treadle.models.apis.base import Show

# A wait that another request brought about is mentioned when it is long enough to be noticed.
NOTICEABLE_SECONDS = 2


class Gate:
    def __init__(self, limit: int) -> None:
        self._slots = asyncio.Semaphore(limit)
        self._opens_at = 0.0
        self.reason = ""
        # Some request has had a response, so the address is right.
        self.reached = False

    def close_for(self, seconds: float, reason: str) -> None:
        """Let no request start for this long."""
        if (until := time.monotonic() + seconds) > self._opens_at:
            self._opens_at, self.reason = until, reason

    def open(self) -> None:
        self._opens_at = 0.0

    def notice(self) -> Notice:
        return Notice(f"Waiting {self.closed_for():.0f} s after {self.reason}")

    def closed_for(self) -> float:
        return self._opens_at - time.monotonic()

    @asynccontextmanager
    async def passage(self, show: Show, overall: asyncio.Semaphore) -> AsyncIterator[None]:
        """A turn to send. A request that waits out a back-off holds no place in `overall`."""
        while True:
            if (seconds := self.closed_for()) > 0:
                if seconds >= NOTICEABLE_SECONDS:
                    show(self.notice())
                await asyncio.sleep(seconds)
            async with self._slots, overall:
                # The gate can close while a request queues.
                if self._opens_at <= time.monotonic():
                    yield
                    return
