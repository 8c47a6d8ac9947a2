"""A model that repeats the same calls with the same results is told, and then halted."""

import pytest

from treadle.store import questions
from treadle.testing import bash, call, say

MISSING = call("read", path="missing")


def told_at(model):
    """The requests that end with the notice, counted from 1."""
    return [n for n, each in enumerate(model.requests, 1) if "same calls" in each.messages[-1].text]


@pytest.mark.slow
@pytest.mark.parametrize("steps", [1, 2, 3])
async def test_a_circle_is_told_once_and_then_parks(run, model, steps):
    model.script(*[call("read", path=f"missing{n}") for n in range(steps)] * 20)
    result = await run(mode="auto")
    assert (result.status, len(model.requests)) == ("limit", 8 * steps)
    assert told_at(model) == [4 * steps + 1]
    assert "circles" in result.questions[0].text and "missing0" in result.questions[0].text


async def test_a_run_that_never_asks_parks_as_at_any_limit(run, model):
    model.respond(lambda request: MISSING)
    assert (await run(mode="auto", never_ask=True)).status == "limit"


async def test_a_model_that_heeds_the_notice_goes_on(run, model):
    model.script(*[MISSING] * 5, call("ls"), *[MISSING] * 5, say("done"))
    assert (await run(mode="auto")).text == "done"
    assert told_at(model) == [5, 11]


async def test_resume_gives_it_as_many_steps_again(run, runner, model):
    model.respond(lambda request: MISSING)
    await run(mode="auto")
    result = await (await runner.resume("s")).wait()
    assert (result.status, len(model.requests), told_at(model)) == ("limit", 16, [5, 13])


@pytest.mark.parametrize("way", ["answer", "send"])
async def test_a_word_from_the_user_gets_past_the_question(start, runner, model, way):
    model.script(*[MISSING] * 8, say("done"))
    going = await start(mode="auto")
    await going.wait()
    await getattr(going.session, way)("It is called found.")
    assert await runner._runtime.db.read(questions.open_under, "s") == []
    assert (await (await runner.resume("s")).wait()).text == "done"
    assert "It is called found." in model.requests[-1].messages[-1].text


async def test_a_child_reports_its_circle_to_its_parent(run, model):
    model.script(call("agent", task="look around"), say("noted"), when="lead")
    model.script(*[MISSING] * 8, when="look around")
    assert (await run("lead", mode="auto")).text == "noted"
    assert "round in circles" in model.last_tool_result


async def test_edit_and_test_is_no_circle(run, model):
    edits = (call("write", path=f"try{n}", content="x") for n in range(9))
    model.script(*(step for edit in edits for step in (edit, MISSING)), say("done"))
    assert (await run(mode="auto")).text == "done"
    assert told_at(model) == []


async def test_waiting_for_a_running_job_is_no_circle(run, model):
    waits = [call("job", action="wait", timeout=0.01)] * 10
    model.script(bash("sleep 60", background=True), *waits, call("job", action="stop"), say("done"))
    assert (await run(mode="auto")).text == "done"
    assert told_at(model) == []


@pytest.mark.slow
def test_polling_that_makes_progress_is_no_circle(agent, model):
    model.script(*[bash("echo >> log; echo $(wc -l < log) of 12 done")] * 12, say("done"))
    assert agent.run("go", "--mode", "auto").text == "done"
    assert told_at(model) == []


@pytest.mark.slow
def test_the_count_survives_a_crash_and_deny_stops_the_run(agent, model):
    noisy = bash("echo 1 failed in 0.$RANDOM$RANDOM s; false")
    model.script(*[noisy] * 6, noisy.with_delay(1), *[noisy] * 9)
    agent.start("go", "--mode", "auto").kill_when(lambda: len(model.requests) == 7)
    assert agent.resume().code == 4
    assert sum(event["type"] == "reply" for event in agent.log()) == 9
    agent.cli("answer", "s", "deny")
    assert agent.resume().status == "stopped"
