import asyncio

import pytest

import treadle
from tests.harness import together
from tests.undo.support import Held, after, events, eventually, next_event, requests, user_texts
from treadle.core.errors import TreadleError
from treadle.runtime import child_runs
from treadle.runtime.feature import Feature
from treadle.testing import bash, call, fail, say


def agent(task, **arguments):
    return call("agent", task=task, **arguments)


def parents_last(model):
    return requests(model, "go")[-1]


async def test_children_of_one_turn_run_together_and_a_failure_sinks_no_other(model, start):
    model.script(agent("good") + agent("bad") + agent("good"), say("done"))
    model.script(held := Held(say("found it")), when="good")
    model.script(fail(401, "no entry"), when="bad")
    run = await start()
    await held.reached(times=2)
    held.release()
    assert (await run.wait()).text == "done"
    one, two, three = parents_last(model).tool_results
    assert "found it" in one and "no entry" in two and "found it" in three
    assert user_texts(parents_last(model)) == ["go"]


async def test_background_children_report_together_and_a_failure_at_once(model, start):
    tasks = [agent(task, background=True) for task in ("quick", "slow", "bad")]
    model.script(tasks[0] + tasks[1] + tasks[2], say("waiting"), say("noted"), say("done"))
    model.script(say("quick report"), when="quick")
    model.script(slow := Held(say("slow report")), when="slow")
    model.script(bad := Held(fail(401)), when="bad")
    run = await start()
    await next_event(run, "run_ended", session="s~c1")
    await eventually(lambda: len(requests(model, "go")) == 2)
    bad.release()
    await eventually(lambda: len(requests(model, "go")) == 3)
    slow.release()
    assert (await run.wait()).text == "done"
    _, failure, reports = user_texts(parents_last(model))
    assert "failed" in failure and "report" not in failure
    assert "quick report" in reports and "slow report" in reports


@pytest.mark.parametrize(("count", "most"), [(1, 4096 + 300), (20, 16_384)])
async def test_reports_are_bounded_and_the_rest_can_be_read(model, run, count, most):
    task = agent("help " + "x" * 300)
    rest = call("job", action="output", id="c1")
    model.script(sum([task] * (count - 1), task), rest, say("done"))
    model.script(say("é" * 10_000 + "the end"), when="help")
    await run()
    *reports, whole = parents_last(model).tool_results
    assert most / 2 < len("".join(reports).encode()) <= most
    assert all("action output" in report for report in reports)
    assert "é" * 10_000 + "the end" in whole


async def test_a_child_can_be_read_only_and_on_another_model(model, run, project):
    model.script(agent("help", read_only=True, model="openai-chat/small"), say("done"))
    model.script(call("write", path="x", content=""), say("could not"), when="help")
    await run()
    request = requests(model, "help")[0]
    assert request.body["model"] == "small"
    assert "agent" not in request.tools and "read-only" in request.system
    assert not (project / "x").exists()


async def test_too_many_children_and_wrong_arguments_are_refused(model, run, configure):
    configure("agents.width = 1")
    wrong = agent("help", model="nowhere/x") + agent("help", name="c7")
    model.script(wrong, agent("help") + agent("help"), say("done"))
    model.script(say("helped"), when="help")
    await run()
    unknown, name, first, second = parents_last(model).tool_results
    assert "cannot be used" in unknown and "A name is" in name
    assert "helped" in first and "the limit" in second


@pytest.mark.parametrize(
    ("work", "last", "outcome"),
    [
        (call("ls"), say("so far"), "wrapped up at its step limit"),
        (call("ls"), say("so far") + call("ls"), "failed"),
        (bash("sleep 300", background=True), say("so far"), "failed"),
    ],
)
async def test_a_child_at_its_step_limit_gets_one_request_to_wrap_up(
    model, run, work, last, outcome
):
    model.script(agent("help"), say("done"))
    model.script(work, call("ls"), last, when="help")
    assert (await run(max_steps=2)).text == "done"
    _, _, final = requests(model, "help")
    assert final.body["tool_choice"] == "none"
    assert outcome in model.last_tool_result and "so far" in model.last_tool_result


async def test_a_named_helper_takes_a_follow_up(model, run):
    read = call("job", action="output", id="ada")
    more = call("job", action="send", id="ada", text="more") + call("job", action="wait", id="ada")
    model.script(agent("help", name="ada"), read, say("first"), more, say("second"))
    model.script(say("one answer"), say("another answer"), when="help")
    await run()
    assert (await run("again")).text == "second"
    assert user_texts(requests(model, "help")[-1]) == ["help", "more"]
    assert model.last_tool_result.startswith("another answer")


async def test_a_text_for_a_child_that_has_just_ended_is_not_lost_in_silence(model, start):
    send = call("job", action="send", id="c1", text="more")
    model.script(agent("help", background=True), sending := Held(send), send)
    model.script(say("waiting"), say("done"))
    model.script(first := Held(say("one")), second := Held(say("two")), when="help")
    run = await start()
    await sending.reached()
    first.release()
    await next_event(run, "run_ended", session="s~c1")
    sending.release()
    await eventually(lambda: len(requests(model, "go")) == 4)
    second.release()
    assert (await run.wait()).text == "done"
    assert "one\n[Your text was not sent" in parents_last(model).tool_results[1]
    assert [event["id"] for event in await events(run, "job_ended")] == ["c1", "c1"]


async def test_a_parent_steers_a_working_child(model, start):
    send = call("job", action="send", id="c1", text="hurry") + call("job", action="wait")
    model.script(agent("help", background=True), sending := Held(send), say("done"))
    model.script(held := Held(call("ls")), say("hurried"), when="help")
    run = await start()
    await held.reached()
    sending.release()
    await next_event(run, "tool_result", call="c2")
    held.release()
    assert (await run.wait()).text == "done"
    assert user_texts(requests(model, "help")[-1]) == ["help", "hurry"]


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("attended", [True, False])
async def test_a_childs_question_is_answered_through_the_root(
    model, runner, start, configure, attended, depth
):
    configure(f"agents.depth = {depth}")
    model.script(agent("asks" if depth == 1 else "middle"), say("done"))
    model.script(agent("asks"), say("passed on"), when="middle")
    model.script(call("ask", question="which?"), say("thanks"), when="asks")
    run = await start(attended=attended)
    await next_event(run, "parked", session="s", status="waiting")
    if not attended:
        assert [question.text for question in (await run.wait()).questions] == ["which?"]
        assert (await (await runner.resume("s")).wait()).status == "waiting"
    await run.answer("blue")
    if not attended:
        run = await runner.resume("s")
    assert (await run.wait()).text == "done"
    assert [request.tool_results for request in requests(model, "asks")] == [[], ["blue"]]


async def test_stop_ends_the_whole_tree(model, start, project):
    model.script(agent("help", background=True) + agent("help"))
    model.script(bash("echo >> began; " + after("open", "touch effect")), when="help")
    run = await start()
    began = project / "began"
    await eventually(lambda: began.exists() and began.read_text() == "\n\n")
    await run.stop()
    endings = {event["session"]: event["status"] for event in await events(run, "run_ended")}
    assert endings == dict.fromkeys(["s", "s~c1", "s~c2"], "stopped")
    assert len(await events(run, "job_ended")) == 2


async def test_a_limit_lets_a_childs_call_finish_that_could_not_be_picked_up(model, runner, start):
    began, go_on = asyncio.Event(), asyncio.Event()

    @treadle.tool
    async def deploy() -> str:
        began.set()
        await go_on.wait()
        return "deployed"

    model.script(agent("help", background=True), held := Held(call("ls")))
    model.respond(lambda request: say("done"))
    model.script(call("deploy"), say("helped"), when="help")
    run = await start(extra_tools=[deploy], max_steps=2)
    await began.wait()
    held.release()
    await next_event(run, "question", kind="limit")
    go_on.set()
    assert (await run.wait()).status == "limit"

    assert (await (await runner.resume("s")).wait()).status == "limit"
    assert not runner._runtime.drivers and len(requests(model, "help")) == 1
    resumed = await runner.resume("s", extra_tools=[deploy], max_steps=9)
    assert (await resumed.wait()).status == "completed"
    assert requests(model, "help")[-1].tool_results == ["deployed"]


async def test_a_limit_parks_a_tree_whose_child_is_still_setting_up(model, runner, start):
    opening = asyncio.Event()

    class Slow(Feature):
        async def open(self):
            if self.session.row.parent:
                opening.set()
                await asyncio.Event().wait()

    usual = runner._runtime.features
    runner._runtime.features = lambda session: [*usual(session), Slow(session)]
    model.script(agent("help", background=True), held := Held(call("ls")))
    run = await start(max_steps=2)
    await opening.wait()
    held.release()
    assert (await run.wait()).status == "limit"


async def test_a_run_still_ends_when_watching_a_child_fails(model, run, monkeypatch):
    usual = child_runs.keep_driven

    async def failing_once(session, job):
        monkeypatch.setattr(child_runs, "keep_driven", usual)
        raise TreadleError("it broke")

    monkeypatch.setattr(child_runs, "keep_driven", failing_once)
    model.script(agent("help"))
    result = await run()
    assert (result.status, result.text) == ("failed", "it broke")


@pytest.mark.slow
async def test_the_width_of_a_tree(run, model):
    model.script(held := Held(say("helped")), when="help")
    calls = together([call("agent", task="help", background=True)] * 21)
    model.script(calls)
    model.respond(lambda request: held.release() or say("done"))
    await run()
    *started, refused = requests(model, "go")[1].tool_results
    assert "the limit" in refused and not any("the limit" in each for each in started)


@pytest.mark.slow
async def test_the_size_of_a_report(results_of, model):
    model.respond(lambda request: say("R" * int(request.first.split()[-1])), when="write")
    whole, cut = await results_of(*(call("agent", task=f"write {n}") for n in (4096, 4097)))
    assert "R" * 4096 in whole and "action output" not in whole and "action output" in cut
