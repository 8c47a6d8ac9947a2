"""Each limit parks the run, and covers it across its resumes."""

import pytest

import treadle
from treadle.testing import bash, call, say

STEP = call("ls").with_usage(5000, 100)
PRICED = "[providers.openai-chat.models.scripted]\nprice = { input = 1000, output = 1000 }\n"


async def resumed(runner, **limits):
    return await (await runner.resume("s", **limits)).wait()


async def test_steps_are_counted_across_resumes(run, runner, model):
    model.script(*[STEP] * 3, say("done"))
    assert ((await run(max_steps=2)).status, len(model.requests)) == ("limit", 2)
    assert ((await resumed(runner)).status, len(model.requests)) == ("limit", 2)
    assert ((await resumed(runner, max_steps=3)).status, len(model.requests)) == ("limit", 3)
    assert (await resumed(runner, max_steps=4)).text == "done"


@pytest.mark.parametrize(("answer", "status"), [("allow", "completed"), ("deny", "stopped")])
async def test_a_limit_can_be_answered(run, runner, model, answer, status):
    model.script(STEP, say("done"))
    await run(max_steps=1)
    await runner.session("s").answer(answer)
    assert (await resumed(runner)).status == status


@pytest.mark.parametrize(("limit", "amount"), [("max_tokens", 10_500), ("max_cost", 10.5)])
async def test_tokens_and_cost_park_the_run(run, runner, model, configure, limit, amount):
    configure(PRICED)
    model.script(*[STEP] * 3, say("done"))
    parked = await run(**{limit: amount})
    assert (parked.status, parked.usage.input_tokens) == ("limit", 10_000)
    assert parked.usage.cost_usd == pytest.approx(10.2)
    assert (await resumed(runner, **{limit: 10 * amount})).text == "done"


async def test_a_cost_limit_with_no_price_is_refused_up_front(start, runner, model):
    with pytest.raises(treadle.UsageError, match="price"):
        await start(max_cost=1)
    assert (model.requests, await runner.sessions()) == ([], [])


async def test_time_parks_a_run_whose_model_is_silent(run, model):
    model.script(say("late").with_delay(600))
    assert (await run(timeout="0.2s")).status == "limit"


async def test_a_command_goes_on_past_the_time_limit(run, runner, model, project):
    model.script(bash("until [ -e gate ]; do sleep 0.02; done; echo ran | tee -a effects"))
    model.script(say("done"))
    assert (await run(timeout="0.3s")).status == "limit"
    (project / "gate").touch()
    assert (await resumed(runner, timeout="1h")).text == "done"
    assert model.last_tool_result == (project / "effects").read_text() == "ran\n"
