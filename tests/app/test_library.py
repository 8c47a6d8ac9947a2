"""The public API, as a program uses it."""

import asyncio

import pytest

import treadle
from treadle.testing import call, say


@treadle.tool
def deploy(service: str) -> str:
    """Deploy one service."""
    return f"{service} is live"


def test_every_public_name_exists():
    assert all(getattr(treadle, name).__name__ == name for name in treadle.__all__)


def test_run_blocks_until_the_result(model, project):
    model.script(call("deploy", service="web"), lambda request: say(request.last))
    settings = {"model": model.name, "base_url": model.url, "cwd": project, "mode": "full"}
    assert treadle.run("ship", extra_tools=[deploy], **settings).text == "web is live"


async def test_every_reader_gets_each_event_of_its_run_once(start, run, model):
    model.script(call("ls"), say("one"), say("two"))

    async def stored(run):
        return [(record.seq, record.type) async for record in run if record.seq]

    first = await start()
    live = await stored(first)
    await run()
    assert [seq for seq, _ in live] == list(range(1, len(live) + 1))
    assert live[-1][1] == "run_ended"
    assert await stored(first) == live


async def test_giving_up_a_wait_leaves_the_run_going(start, model):
    model.script(call("ask", question="Well?"), say("done"))
    run = await start(attended=True)
    async for record in run:
        if record.type == "question":
            break
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(run.wait(), 0.01)
    await run.answer("yes")
    assert (await run.wait()).text == "done"


async def test_one_of_two_starts_of_a_session_wins(start, model):
    model.script(say("late").with_delay(600))
    outcomes = await asyncio.gather(start(), start(), return_exceptions=True)
    kinds = {type(each) for each in outcomes}
    assert kinds in ({treadle.Run, treadle.UsageError}, {treadle.Run, treadle.SessionBusy})


async def test_a_call_to_a_programs_tool_waits_for_that_program(run, runner, model):
    model.script(call("deploy", service="web"), say("done"))
    await run(extra_tools=[deploy], mode="ask")
    await runner.session("s").answer("allow")
    with pytest.raises(treadle.UsageError, match="extra_tools"):
        await runner.resume("s")
    await (await runner.resume("s", extra_tools=[deploy])).wait()
    assert model.last_tool_result == "web is live"


@pytest.mark.parametrize(
    "wrong",
    [
        {"prompt": " \n"},
        {"session": "../x"},
        {"cwd": "/no/such/place"},
        {"mode": "yolo"},
        {"max_step": 1},
        {"max_steps": 0},
        {"timeout": "soon"},
        {"tools": ["reed"]},
        {"extra_tools": [len]},
        {"model": "nobody/nothing"},
    ],
)
async def test_wrong_usage_is_refused_before_anything_is_stored(start, runner, wrong):
    with pytest.raises(treadle.UsageError):
        await start(**wrong)
    assert await runner.sessions() == []
