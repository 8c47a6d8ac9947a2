import asyncio
import time
from contextlib import asynccontextmanager, suppress

import pytest

from treadle.app.wiring import open_runtime
from treadle.loops import operations, queries, scheduler, triggers
from treadle.loops.definition import Loop
from treadle.loops.schedule import Every


@pytest.fixture
async def runtime():
    async with open_runtime() as runtime:
        yield runtime


@pytest.fixture
def add(runtime, model, project):
    async def add(name="watch", trigger=None, **fields):
        options = {"model": model.name, "base_url": model.url, "mode": "full"}
        usual = {"prompt": "look around", "cwd": str(project), "options": options}
        loop = Loop(name=name, trigger=trigger or Every(3600), **(usual | fields))
        return await operations.add(runtime, loop)

    return add


@pytest.fixture
def fire(runtime):
    """Fires a loop, and returns the record once the runner has left the run."""

    async def fire(name="watch"):
        if not isinstance(going := await triggers.run_now(runtime, name), queries.FiringSummary):
            await going.left()
        return (await queries.history(runtime, name))[0]

    return fire


@asynccontextmanager
async def firing(runtime, clock=time.time):
    task = asyncio.create_task(scheduler.keep_firing(runtime, clock))
    try:
        yield
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def outcomes_become(runtime, *wanted, name="watch"):
    async with asyncio.timeout(20):
        while tuple(each.outcome for each in await queries.history(runtime, name)) != wanted:
            await runtime.store_changed.wait(0.05)
