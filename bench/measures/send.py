"""The time from a send in another process to the next request of a waiting run.

The clock starts just before the sender's call, so the figure includes the commit.
"""

import asyncio
import re
import time
from statistics import median

from bench.contestants import treadle_program, treadle_run
from bench.install import BenchError
from bench.place import fresh_place
from bench.reading import warm_up
from bench.server import serve
from bench.table import Row
from treadle.testing import Turn, bash, say

SESSION = "waiting"
# The run has nothing to do but wait for this job, which also ends if its folder is removed.
JOB = "while [ -e hold ]; do sleep 0.5; done"


async def measure(quick: bool) -> list[Row]:
    count = 3 if quick else 30
    await warm_up(treadle_run)
    delays = await _delays_ms(count)
    if len(delays) != count:
        raise BenchError(f"the model heard {len(delays)} of {count} messages")
    name = "A send from another process, to a waiting run's next request"
    return [
        Row(f"{name}: median of {count}", "ms", median(delays), under=100),
        Row(f"{name}: slowest", "ms", max(delays), under=100),
    ]


async def _delays_ms(count: int) -> list[float]:
    delays: dict[bytes, float] = {}
    waiting = asyncio.Event()

    async def reply(body: bytes) -> Turn:
        if len(server.arrivals) == 1:
            return bash(place.if_confined(JOB), background=True)
        waiting.set()
        for sent in re.findall(rb"sent at (\d+\.\d+)", body):
            delays.setdefault(sent, 1000 * (time.monotonic() - float(sent)))
        return say("Waiting.")

    async def send() -> None:
        await waiting.wait()
        await place.run(treadle_program("treadle_sender.py", SESSION, str(count)))
        (place.work / "hold").unlink()

    with fresh_place() as place:
        (place.work / "hold").touch()
        async with serve(reply) as server:
            await asyncio.gather(place.run(treadle_run(server.url, "--session", SESSION)), send())
    return list(delays.values())
