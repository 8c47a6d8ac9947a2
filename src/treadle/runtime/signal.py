"""A wake-up that carries no state: whoever wakes looks for itself."""

import asyncio
from contextlib import suppress


class Signal:
    """Check your condition and then wait, with no `await` between, and no change is missed."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def fire(self) -> None:
        self._event.set()
        self._event.clear()

    async def wait(self, seconds: float | None = None) -> None:
        if seconds is None:
            await self._event.wait()
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._event.wait()
