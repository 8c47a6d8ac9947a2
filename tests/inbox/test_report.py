import pytest

from treadle.inbox.report import report
from treadle.store import sessions
from treadle.testing import call, say


@pytest.fixture
async def parked(run, model):
    model.script(call("ask", question="Which?"), say("done"))
    assert (await run("go", session="s")).status == "waiting"


async def interrupted(runner):
    return [entry.text for entry in (await report(runner._runtime, 0)).interrupted]


async def test_an_answered_run_stays_in_the_report_until_it_is_resumed(parked, runner):
    assert await interrupted(runner) == []
    await runner.session("s").answer("this")
    (text,) = await interrupted(runner)
    assert text.endswith("treadle resume s")
    await (await runner.resume("s")).wait()
    assert await interrupted(runner) == []


async def test_a_run_of_the_daemon_is_listed_only_for_an_obstacle(parked, runner):
    await runner.session("s").answer("this")
    await runner._runtime.db.write(sessions.set_detached, "s")
    assert await interrupted(runner) == []
    await runner._runtime.db.write(sessions.set_obstacle, "s", "no API key")
    assert await interrupted(runner) == ["no API key"]
