"""Which unheld runs a front end takes over by looking at them."""

import os

import pytest

from treadle.client import queries
from treadle.client.takeover import take_over
from treadle.daemon.discovery import Address, published
from treadle.sessions.caller import CallerResources
from treadle.store import sessions
from treadle.testing import call, say


@pytest.mark.slow
async def test_a_detached_run_is_taken_over_only_while_no_daemon_runs(run, runner, runtime, model):
    model.script(call("ask", question="Which?"), say("done"))
    await run(mode="auto")
    await runner.session("s").answer("That one")
    await runtime.db.write(sessions.set_detached, "s")
    row = await queries.find(runtime, "s")
    with published(runtime.home, Address("127.0.0.1", 0, os.getpid())):
        assert await take_over(runtime, row, CallerResources()) is None
    await (await take_over(runtime, row, CallerResources())).left()
    assert (await runner.session("s").result()).text == "done"
