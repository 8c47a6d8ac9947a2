"""Plays a log back. It only reads."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing

from treadle.core.events import Record
from treadle.runtime.runtime import Runtime
from treadle.store import sessions

LONGEST_PAUSE_SECONDS = 2.0


async def replay(runtime: Runtime, session: str, speed: float = 1.0) -> AsyncIterator[Record]:
    """The events of a session and its children, paced as they happened. Speed 0 never pauses."""
    id = (await runtime.db.read(sessions.find, session)).id
    now = asyncio.get_running_loop().create_future()
    now.set_result(None)
    before = None
    async with aclosing(runtime.follow(id, 0, now)) as records:
        async for record in records:
            if speed > 0 and before is not None:
                await asyncio.sleep(min(record.at - before, LONGEST_PAUSE_SECONDS) / speed)
            before = record.at
            yield record
