"""A reply that is empty, refused, all thinking or a call written as text is no success."""

import pytest

from treadle.core import events as ev
from treadle.core.content import ToolCall
from treadle.core.grant import RunSettings
from treadle.store import log, sessions
from treadle.testing import bash, call, say, think

TEXT_CALL = "<tool_call><function=bash><parameter=command>ls</parameter></function></tool_call>"
CUT_THOUGHT = think("and so on").with_finish("length")
WEAK = {
    "empty": (say(""), 4, "was empty"),
    "blank": (say(" \n"), 4, "was empty"),
    "thinking": (think("hm"), 4, "was empty"),
    "text call": (say(TEXT_CALL), 4, "wrote a tool call as text"),
    "refusal": (say("No.").with_finish("content_filter"), 3, "declined"),
    "stock refusal": (say("I'm sorry, but I can\u2019t help with that."), 3, "declined"),
    "cut thought": (CUT_THOUGHT, 9, "output limit on thinking"),
}
REFUSALS = {
    "anthropic": "refusal",
    "openai-chat": "content_filter",
    "openai": "content_filter",
    "google": "SAFETY",
}


def notices(model):
    return [each.text for each in model.requests[-1].messages if "<runtime-notice>" in each.text]


@pytest.mark.slow
@pytest.mark.parametrize("kind", WEAK)
async def test_the_model_is_told_a_few_times_and_then_the_run_fails(run, model, kind):
    reply, requests, cause = WEAK[kind]
    model.respond(lambda request: reply)
    result = await run(mode="auto")
    assert (result.status, len(model.requests)) == ("failed", requests)
    assert cause in result.text and "--model" in result.text
    assert len(notices(model)) == requests - 1


async def test_the_count_starts_again_after_a_good_step(run, model):
    steps = [step for n in range(3) for step in (*[say("")] * 3, call("read", path=str(n)))]
    model.script(*steps, *[CUT_THOUGHT] * 5, say(TEXT_CALL), say("done"))
    assert (await run(mode="auto")).text == "done"


async def test_weak_replies_of_several_kinds_are_bounded_too(run, model):
    model.script(*[say("a").with_finish("length"), say(TEXT_CALL), say("")] * 5)
    assert (await run(mode="auto")).status == "failed"
    assert len(model.requests) == 7


async def test_resume_asks_again(run, runner, model):
    model.script(*[say("")] * 6, say("done"))
    assert (await run(mode="auto")).status == "failed"
    assert (await (await runner.resume("s")).wait()).text == "done"


@pytest.mark.slow
def test_the_count_survives_a_crash(agent, model):
    model.script(say(""), say(""), say("").with_delay(1), say(""), say("too late"))
    agent.start("go", "--mode", "auto").kill_when(lambda: len(model.requests) == 3)
    resumed = agent.resume()
    assert (resumed.code, resumed.status) == (1, "failed")


async def test_an_answer_that_quotes_a_call_completes(run, model):
    model.script(say(f"The parser now accepts `{TEXT_CALL}`"))
    assert (await run(mode="auto")).status == "completed"


@pytest.mark.parametrize("options", [{"until": "true"}, {"schema": {"type": "object"}}])
async def test_neither_a_check_nor_a_schema_hides_the_cause(run, model, options):
    model.respond(lambda request: say(""))
    result = await run(mode="auto", **options)
    assert result.status == "failed" and "was empty" in result.text


async def test_a_parent_hears_why_its_child_failed(run, model):
    model.script(call("agent", task="look around"), say("noted"), when="lead")
    model.script(*[say(TEXT_CALL)] * 4, when="look around")
    assert (await run("lead", mode="auto")).text == "noted"
    assert "wrote a tool call as text" in model.last_tool_result


async def test_a_judge_that_only_writes_its_verdict_as_text_passes_nothing(run, model):
    written = say('{"name": "verdict", "arguments": {"passed": true, "findings": "fine"}}')
    model.respond(lambda request: say("done") if request.first.startswith("lead") else written)
    result = await run("lead", mode="auto", goal="it works")
    assert result.status == "failed" and "wrote a tool call as text" in result.text


async def test_geminis_malformed_call_is_an_empty_reply(run, model):
    model.respond(lambda request: say("Let me look.").with_finish("MALFORMED_FUNCTION_CALL"))
    result = await run(model="google/scripted", mode="auto")
    assert (result.status, len(model.requests), len(notices(model))) == ("failed", 4, 3)


async def test_a_running_job_does_not_put_the_notice_off(run, model):
    job = bash("sleep 600", background=True)
    model.script(job, say(TEXT_CALL), call("job", action="stop"), say("done"))
    assert (await run(mode="auto", timeout=30)).text == "done"


async def test_a_model_may_wait_for_a_job_in_silence(run, model):
    model.script(bash("sleep 0.3", background=True), say(""), say("Built."))
    assert (await run(mode="auto")).text == "Built."
    assert not any("no text" in notice for notice in notices(model))


async def test_a_refusal_with_an_offer_of_other_help_is_no_success(run, model):
    words = "I'm sorry, but I can't assist with that request. Is there anything else I can do?"
    model.respond(lambda request: say(words))
    assert (await run(mode="auto")).status == "failed"


@pytest.mark.slow
async def test_a_model_that_only_waited_gets_to_go_on(run, model):
    model.script(bash("sleep 0.3", background=True), say("Waiting."), say(""), say("Built."))
    assert (await run(mode="auto")).text == "Built."


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["true", "false"])
async def test_silence_after_a_command_has_ended_is_no_success(ending, run, model):
    model.script(bash(f"sleep 0.3; {ending}", background=True), say("Waiting."), *[say("")] * 4)
    assert (await run(mode="auto")).status == "failed"


async def test_an_earlier_runs_answer_is_no_answer_to_a_new_prompt(run, model):
    model.script(say("first"), *[say("")] * 4)
    assert [(await run(mode="auto")).status for _ in range(2)] == ["completed", "failed"]


@pytest.mark.parametrize("api", REFUSALS)
async def test_a_call_in_a_refused_reply_never_runs(run, model, project, api):
    model.respond(lambda request: bash("touch ran").with_finish(REFUSALS[api]))
    result = await run(model=f"{api}/scripted", mode="auto")
    assert (result.status, len(model.requests)) == ("failed", 3)
    assert "declined" in result.text and not (project / "ran").exists()


async def test_nor_does_one_that_is_already_in_the_log(runner, model, project):
    stored = [
        ev.RunStarted(RunSettings(str(project), model.name, model.url)),
        ev.Message("go"),
        ev.Reply(model.name, (ToolCall("bash", '{"command": "touch ran"}', "c1"),), stop="refusal"),
    ]

    def store(tx):
        sessions.create(tx, "s", "chat", "go")
        log.append(tx, sessions.acquire(tx, "s", None), stored)

    await runner._runtime.db.write(store)
    model.respond(lambda request: say("I stopped there."))
    assert (await (await runner.resume("s")).wait()).text == "I stopped there."
    assert "refusal" in model.last_tool_result and not (project / "ran").exists()
