"""treadle_sender.py SESSION COUNT: sends that many messages, each naming its time of sending."""

import asyncio
import random
import sys
import time

import treadle

# Long enough for the run to be waiting again, and uneven so as to fall in step with no timer.
PAUSE_SECONDS = (0.3, 0.6)


async def main(session: str, count: str) -> None:
    pauses = random.Random(0)
    async with treadle.Runner() as runner:
        for _ in range(int(count)):
            await asyncio.sleep(pauses.uniform(*PAUSE_SECONDS))
            await runner.session(session).send(f"sent at {time.monotonic():.6f}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
