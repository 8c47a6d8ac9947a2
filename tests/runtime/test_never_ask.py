import pytest

from treadle.testing import bash, call, say

slow = pytest.mark.slow

RULE = '[permissions]\nask = ["bash(touch *)"]\n'


@pytest.mark.parametrize(
    ("turn", "options", "told"),
    [
        (bash("touch made"), {}, "the rule bash(touch *) asks first"),
        (call("ask", question="Which?"), {}, "decide yourself"),
        (call("submit_plan", plan="Do it."), {"plan": True}, "give the plan as your answer"),
        (call("loop", name="nightly", schedule="1d", prompt="Go."), {}, "a loop goes on"),
    ],
)
async def test_what_would_ask_is_denied_with_its_reason(
    run, model, configure, project, turn, options, told
):
    configure(RULE)
    model.script(turn, say("done"))
    assert (await run(mode="auto", never_ask=True, **options)).status == "completed"
    assert told in model.requests[1].last and "never asks" in model.requests[1].last
    assert not (project / "made").exists()


async def test_a_child_never_asks_although_an_earlier_run_made_it(run, model, configure):
    configure(RULE)
    model.script(say("ready"), call("ask", question="Which?"), say("chosen"), when="sub-task")
    follow_up = call("job", action="send", id="helper", text="Choose.")
    model.script(call("agent", task="sub-task", name="helper"), say("ok"), follow_up)
    model.respond(lambda request: say("done"))
    await run(mode="auto")
    assert (await run(mode="auto", never_ask=True)).status == "completed"
    assert any("never asks" in each.last for each in model.requests if "sub-task" in each.first)


@slow
@pytest.mark.parametrize(("flags", "config"), [(["--never-ask"], ""), ([], "never_ask = true\n")])
def test_the_flag_or_the_config_reaches_a_child(agent, model, configure, flags, config):
    configure(config + RULE)
    model.script(bash("touch made"), lambda request: say(request.last), when="sub-task")
    model.script(call("agent", task="sub-task"), lambda request: say(request.last))
    done = agent.run("go", "--mode", "auto", *flags)
    assert (done.code, "never asks" in done.text) == (0, True)
