"""treadle_spawns.py COUNT: runs a trivial command bare and under a keeper, in turns.

The seconds of each pair go to spawns.json.
"""

import asyncio
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from treadle.jobs.client import JobClient
from treadle.jobs.job import Launch

# It prints, so that the keeper has output to sync.
COMMAND = ("bash", "-c", "echo ok")
# Lets each spawn's aftermath end, so that none of it falls in the time of the next.
PAUSE_SECONDS = 0.02


async def main(count: str) -> list[tuple[float, float]]:
    job_client = JobClient(Path.home() / "jobs")
    pairs = []
    for number in range(int(count)):
        await asyncio.sleep(PAUSE_SECONDS)
        began = time.perf_counter()
        subprocess.run(COMMAND, capture_output=True, check=True)
        bare = time.perf_counter() - began

        await asyncio.sleep(PAUSE_SECONDS)
        began = time.perf_counter()
        job = job_client.job(f"job{number}")
        await job.start(Launch(COMMAND, ".", os.environ))
        ending = await job.wait()
        pairs.append((bare, time.perf_counter() - began))
        if ending is None or ending.code != 0:
            raise RuntimeError(ending)
    await job_client.close()
    return pairs


if __name__ == "__main__":
    Path("spawns.json").write_text(json.dumps(asyncio.run(main(*sys.argv[1:]))))
