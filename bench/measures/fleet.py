"""The fleet's throughput at 1, 2 and 4 workers with a model that takes 1 s, and a step's writes.

Each step reads a file. The clock runs from the first request to the last ending, so it includes
cloning and pushing. PostgreSQL syncs to the disk, and counts the rows and the bytes of its log.

A take-over runs from the signal to the session's next request, from a worker in another home. The
session is the only one, so it meets every poll that a frozen worker has left open.
"""

import asyncio
import signal
import sys
import time

import pytest

from bench.fleets import Total, fresh_fleet
from bench.install import BenchError
from bench.reading import spelt_anew
from bench.table import Row
from tests.fleet.rig import soon
from treadle.store import sessions
from treadle.testing import Request, Turn, call, say

CAPACITY = 8
MODEL_SECONDS = 1
PATIENCE_SECONDS = 600
TAKE_OVER_SECONDS = 15
FAULTS = {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP}


async def measure(quick: bool) -> list[Row]:
    rows, steps = [], 3 if quick else 12
    try:
        for workers in (1,) if quick else (1, 2, 4):
            rate, written = await _throughput(workers, steps)
            if workers == 1:
                each = [(what, unit, total / (CAPACITY * steps)) for what, unit, total in written]
            name = f"{workers} x {CAPACITY} sessions, of an ideal {workers * CAPACITY}"
            rows.append(Row(f"Fleet steps a second, {name}", "/s", rate))
        for fault, number in FAULTS.items():
            took = await _take_over(number)
            rows.append(Row(f"Fleet take-over after a {fault}", "s", took, under=TAKE_OVER_SECONDS))
    except pytest.skip.Exception as missing:
        print(f"The fleet is not measured: it {missing}.", file=sys.stderr)
        return []
    return rows + [Row(f"A fleet step's {what}", unit, value) for what, unit, value in each]


async def _take_over(number: signal.Signals) -> float:
    arrivals = []

    def reply(request: Request) -> Turn:
        arrivals.append(time.monotonic())
        return say("Done.").with_delay(PATIENCE_SECONDS)

    with fresh_fleet() as rig:
        rig.model.respond(reply)
        first = rig.fleet.worker("first")
        async with rig.fleet.runtime() as runtime:
            await rig.fleet.submit(runtime, rig.model, "s", mode="auto")
        await soon(lambda: arrivals, "the first request")
        rig.fleet.worker("second")
        began = time.monotonic()
        first.signal(number)
        await soon(lambda: arrivals[1:], "the take-over")
    return arrivals[1] - began


async def _throughput(count: int, steps: int) -> tuple[float, list[Total]]:
    arrivals, total = [], count * CAPACITY

    def reply(request: Request) -> Turn:
        arrivals.append(time.time())
        read = call("read", path=spelt_anew("README", request.step))
        turn = say("Done.") if request.step == steps - 1 else read
        return turn.with_delay(MODEL_SECONDS)

    with fresh_fleet() as rig, rig.workers(count, CAPACITY) as written:
        rig.model.respond(reply)
        async with rig.fleet.runtime() as runtime, asyncio.timeout(PATIENCE_SECONDS):
            await asyncio.gather(
                *(rig.fleet.submit(runtime, rig.model, f"s{n}", mode="auto") for n in range(total))
            )
            while not all(row.finished for row in await runtime.db.read(sessions.roots)):
                await asyncio.sleep(0.5)
            rows = await runtime.db.read(sessions.roots)
    if any(row.status != "completed" for row in rows):
        raise BenchError("some of the fleet's sessions did not complete")
    return total * steps / (max(row.updated for row in rows) - arrivals[0]), written
