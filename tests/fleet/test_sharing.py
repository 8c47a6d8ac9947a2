"""Two machines that have only the database in common."""

import asyncio
import os
import time

import pytest

from tests.loops.conftest import firing, outcomes_become
from tests.runtime.test_budget import output_limit
from treadle.app import loops, starting
from treadle.app.supplies import Supplies
from treadle.app.wiring import open_runtime
from treadle.loops.definition import Loop
from treadle.loops.schedule import Every
from treadle.store.database import URL_VARIABLE
from treadle.testing import call, say

pytestmark = pytest.mark.fleet

CAPPED = """
budget.daily_cost = 0.04
providers.openai-chat.models.scripted.price = {input = 1, output = 1}
"""


@pytest.fixture
async def machines(tmp_path, database_url):
    env = os.environ | {URL_VARIABLE: database_url}
    async with open_runtime(tmp_path / "a", env) as a, open_runtime(tmp_path / "b", env) as b:
        yield a, b


@pytest.fixture
def options(model):
    return {"model": model.name, "base_url": model.url, "mode": "full"}


async def test_a_daily_budget_holds_across_machines(machines, model, options, project):
    def greedy(request):
        return call("ls").with_usage(100, output_limit(request)).with_delay(0.5)

    async def run(runtime, id):
        driver = await starting.start(runtime, "go", id, project, options, Supplies())
        await driver.left()
        return driver.result().status

    model.respond(greedy)
    for runtime in machines:
        (runtime.home / "config.toml").write_text(CAPPED)
    statuses = await asyncio.gather(*(run(machines[n % 2], f"s{n}") for n in range(4)))
    assert statuses == ["limit"] * 4
    assert 30_000 < sum(100 + output_limit(request) for request in model.requests) <= 40_000


async def test_two_schedulers_fire_each_loop_once(machines, model, options, project):
    (a, b), names = machines, ["north", "south", "east", "west"]
    model.respond(lambda request: say("done"))
    for name in names:
        loop = Loop(name=name, trigger=Every(3600), prompt=name, cwd=str(project), options=options)
        await loops.add(a, loop)
    later = time.time() + 1.5 * 3600
    async with firing(a, lambda: later), firing(b, lambda: later):
        for name in names:
            await outcomes_become(b, "completed", name=name)
    assert [len(await loops.history(a, name)) for name in names] == [1] * len(names)
    assert len(model.requests) == len(names)
