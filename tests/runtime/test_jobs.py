import os

import pytest

from tests.undo.support import Held, after, events, eventually, next_event, set_bash, user_texts
from treadle.core import next_action
from treadle.sessions.queries import list_jobs
from treadle.testing import bash, call, fail, say

SERVER = "echo $$ > pid; echo up; exec sleep 300"


def runs(project):
    try:
        os.kill(int((project / "pid").read_text()), 0)
    except ProcessLookupError:
        return False
    return True


async def test_endings_close_together_wake_the_run_with_one_notice(
    model, start, project, monkeypatch
):
    monkeypatch.setattr(next_action, "GATHER_SECONDS", 60)
    commands = [after("open"), after("open", "seq 5000; exit 3")]
    both = bash(commands[0], background=True) + bash(commands[1], background=True)
    model.script(both, say("waiting"), say("done"))
    run = await start()
    await eventually(lambda: len(model.requests) == 2)
    (project / "open").touch()
    assert (await run.wait()).text == "done"
    _, notice = user_texts(model.requests[-1])
    assert "exit status 0" in notice and "exit status 3" in notice
    assert "4999\n5000" in notice and 2000 < len(notice) < 2400


async def test_an_ending_does_not_wait_long_for_company(model, start, project, monkeypatch):
    monkeypatch.setattr(next_action, "GATHER_SECONDS", 0.05)
    both = bash(after("open"), background=True) + bash("sleep 300", background=True)
    model.script(both, say("waiting"), call("job", action="stop", id="c2"), say("done"))
    run = await start()
    await eventually(lambda: len(model.requests) == 2)
    (project / "open").touch()
    assert (await run.wait()).text == "done"
    assert "Job c2 ended: stopped" in model.last_tool_result


async def test_an_ending_that_a_call_reported_is_not_told_again(model, start):
    wait = call("job", action="wait", id="c1")
    send = call("job", action="send", id="c1", text="hello")
    model.script(bash("read x; echo got $x", background=True), send + wait + wait, say("done"))
    run = await start()
    assert (await run.wait()).text == "done"
    first, second = model.requests[-1].tool_results[-2:]
    assert "got hello" in first and "no new output" in second
    assert user_texts(model.requests[-1]) == ["go"]
    assert len(await events(run, "job_ended")) == 1


async def test_a_command_that_outlasts_its_wait_becomes_a_job(model, start, project, monkeypatch):
    set_bash(monkeypatch, foreground_seconds=0)
    looks = call("job", action="list") + call("job", action="wait", timeout=0.01)
    model.script(bash(after("open")), looks, say("waiting"), say("done"))
    run = await start()
    await eventually(lambda: len(model.requests) == 3)
    listed, waited = model.requests[-1].tool_results[-2:]
    assert listed.startswith("c1 [running] command") and "is running" in waited
    (project / "open").touch()
    assert (await run.wait()).text == "done"


async def test_a_steer_ends_a_wait_for_a_job(model, start):
    model.script(bash("sleep 300", background=True), call("job", action="wait"), say("heard"))
    run = await start()
    await next_event(run, "call_started", tool="job")
    await run.send("hello")
    await next_event(run, "message", text="hello")
    await run.stop()


@pytest.mark.parametrize("last", [say("done"), fail(401)])
async def test_a_service_is_stopped_when_the_run_ends(model, run, project, last):
    model.script(bash(SERVER, ready="up"), last)
    assert (await run()).status in ("completed", "failed")
    assert "Ready" in model.last_tool_result and len(model.requests) == 2
    assert not runs(project)


async def test_what_a_command_left_running_is_stopped_when_the_run_ends(model, run, project):
    model.script(bash("sleep 300 & echo $! > pid"), say("done"))
    assert (await run()).text == "done"
    assert not runs(project)


async def test_a_job_outlives_a_providers_failure_until_a_stop(model, runner, start, project):
    model.script(bash(SERVER, background=True), fail(401))
    run = await start()
    assert (await run.wait()).status == "failed"
    await eventually(lambda: (project / "pid").exists() and (project / "pid").read_text())
    assert [job.status for job in await list_jobs(runner._runtime, None)] == ["running"]
    await run.stop()
    assert not runs(project)
    assert await list_jobs(runner._runtime, None) == []


async def test_wake_ups_are_bounded_until_the_user_speaks(
    model, runner, start, monkeypatch, project
):
    monkeypatch.setattr(next_action, "MAX_WAKEUPS", 2)
    for n in range(3):
        model.script(bash(after(f"open{n}"), background=True))
        model.script(lambda request, n=n: (project / f"open{n}").touch() or say("waiting"))
    model.script(say("done"))
    result = await (await start()).wait()
    assert (result.status, result.questions[0].limit) == ("limit", "wakeups")
    assert len(model.requests) == 6
    await runner.session("s").answer("allow")
    assert (await (await runner.resume("s")).wait()).text == "done"


async def test_a_wrong_id_is_answered_with_the_right_ones(model, start):
    model.script(bash("true", background=True), call("job", action="output", id="x"))
    model.script(held := Held(say("done")))
    await start()
    await held.reached()
    assert "The jobs are: c1." in model.last_tool_result
    held.release()


@pytest.mark.slow
async def test_the_wake_ups_of_a_run(run, model, project, monkeypatch):
    monkeypatch.setattr("treadle.core.next_action.GATHER_SECONDS", 0)
    for n in range(21):
        model.script(bash(after(f"open{n}"), background=True))
        model.script(lambda request, n=n: (project / f"open{n}").touch() or say("waiting"))
    result = await run()
    assert (result.questions[0].limit, len(model.requests)) == ("wakeups", 2 * (1 + 20))


@pytest.mark.slow
async def test_a_wait_for_a_job_ends(results_of, shorten):
    shorten("subagents.job_tool.WAIT_SECONDS")
    job = bash(after("never"), background=True)
    _, waited, _ = await results_of(job, call("job", action="wait"), call("job", action="stop"))
    assert "running" in waited
