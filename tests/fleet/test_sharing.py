"""Processes in separate homes, which have only the database in common."""

import time

import pytest

from tests.fleet.rig import soon
from tests.fleet.test_worker import reaches
from tests.loops.conftest import outcomes_become
from tests.runtime.test_budget import output_limit
from treadle.loops import operations, queries, tables
from treadle.loops.definition import Loop
from treadle.loops.schedule import Every
from treadle.testing import call, say

pytestmark = pytest.mark.fleet

CAPPED = """
budget.daily_cost = 0.04
providers.openai-chat.models.scripted.price = {input = 1, output = 1}
"""


async def test_a_daily_budget_holds_across_workers(fleet, runtime, model):
    def greedy(request):
        return call("ls").with_usage(100, output_limit(request)).with_delay(2)

    model.respond(greedy)
    homes = {"s0": "a", "s1": "b", "s2": "a", "s3": "b"}
    for home in "ab":
        (fleet.folder / home).mkdir()
        (fleet.folder / home / "config.toml").write_text(CAPPED)
        fleet.worker(home, "--fleet-queue", home)
    for id, home in homes.items():
        await fleet.submit(runtime, model, id, fleet_queue=home)
    for id, home in homes.items():
        assert f"/{home}/" in (await reaches(runtime, "limit", id)).settings.cwd
    assert 30_000 < sum(100 + output_limit(request) for request in model.requests) <= 40_000


async def test_two_daemons_fire_each_loop_once(fleet, runtime, model):
    def make_due(tx):
        for name in names:
            tables.update_loop(tx, name, due=time.time())

    names, cwd = ["north", "south", "east", "west"], str(fleet.project)
    options = {"model": model.name, "base_url": model.url, "mode": "full"}
    model.respond(lambda request: say("done"))
    for name in names:
        loop = Loop(name=name, trigger=Every(3600), prompt=name, cwd=cwd, options=options)
        await operations.add(runtime, loop)
    daemons = [fleet.spawn("serve", "--port", "0", home=home) for home in "ab"]
    await soon(lambda: all('"serving"' in daemon.err for daemon in daemons))
    await runtime.db.write(make_due)
    for name in names:
        await outcomes_become(runtime, "completed", name=name)
    assert [len(await queries.history(runtime, name)) for name in names] == [1] * len(names)
    assert len(model.requests) == len(names)
