import asyncio

import pytest

import treadle
from tests.undo.support import Held, next_event
from treadle.testing import call, say


@pytest.fixture
async def runner():
    async with treadle.Runner(capacity=1) as runner:
        yield runner


async def test_work_over_the_capacity_queues_in_order(model, runner, start):
    model.script(held := Held(say("done")))
    runs = [await start(name, session=name) for name in "abcd"]
    for run in runs[1:]:
        await next_event(run, "parked", status="queued")
    statuses = {each["id"]: each["status"] for each in await runner.sessions()}
    assert statuses == {"a": "running", "b": "queued", "c": "queued", "d": "queued"}
    await runs[2].stop()
    held.release()
    results = [(await run.wait()).status for run in runs]
    assert results == ["completed", "completed", "stopped", "completed"]
    assert [request.first for request in model.requests] == ["a", "b", "d"]


async def test_a_caller_may_prefer_a_refusal(model, runner, start):
    model.script(held := Held(say("done")))
    starts = [start(session=name, queue=False) for name in "ab"]
    run, refusal = await asyncio.gather(*starts, return_exceptions=True)
    assert isinstance(refusal, treadle.AtCapacity)
    with pytest.raises(treadle.AtCapacity):
        await start(session="c", queue=False)
    assert len(await runner.sessions()) == 1
    held.release()
    await run.wait()
    assert (await (await start(session="d", queue=False)).wait()).text == "done"


async def test_a_run_that_waits_for_an_answer_takes_no_room(model, start, run):
    model.script(call("ask", question="which?"), say("thanks"), when="asks")
    model.script(say("done"))
    asking = await start("asks", attended=True)
    await next_event(asking, "parked")
    assert (await run(session="other", queue=False)).text == "done"
    await asking.answer("this")
    assert (await asking.wait()).text == "thanks"


async def test_a_full_runner_still_runs_children_and_theirs(model, run, configure):
    configure("agents.depth = 2")
    model.script(call("agent", task="child") + call("agent", task="child"), say("done"))
    model.script(call("agent", task="leaf"), say("child done"), when="child")
    model.script(say("leaf done"), when="leaf")
    assert (await run()).text == "done"
    assert model.requests[-1].text.count("child done") == 2
