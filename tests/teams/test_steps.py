"""A step's verdicts, the user's retry and skip, the user's posts, and a pause in the queue."""

import asyncio

import pytest

from tests.teams.scene import files, step
from treadle.cli.team import drawn
from treadle.client.takeover import give_to_daemon
from treadle.core.errors import NotFound, Settled, UsageError
from treadle.store import sessions
from treadle.teams import events
from treadle.teams.manager.operations import add_project, list_tasks
from treadle.teams.plans import PlanStep
from treadle.teams.task import Task, apply_task_event
from treadle.testing import bash, call, say

slow = pytest.mark.slow
GIVE_UP = call("give_up", reason="no idea")


def outcomes(details):
    return [[f"{each.stage} {each.outcome}" for each in attempt] for attempt in details.verdicts]


@slow
async def test_each_attempt_keeps_its_checks_output_and_its_review(team, task, runner):
    team.steps = [step("a", check="cat n; test $(cat n) != one")]
    team.work["a"] = [bash(f"echo {word} > n") for word in ("one", "two", "three")]
    team.review = lambda asked: call(
        "verdict", passed="+three" in asked.text, findings=f"Saw {'+three' in asked.text}."
    )
    assert (await task(mode="auto")).status == "completed"
    details = await runner.session("s").step("a")
    assert outcomes(details) == [
        ["work passed", "check failed"],
        ["work passed", "check passed", "review failed"],
        ["work passed", "check passed", "review passed", "merge passed"],
    ]
    assert [attempt[1].text.strip() for attempt in details.verdicts] == ["one", "two", "three"]
    assert [attempt[2].text for attempt in details.verdicts[1:]] == ["Saw False.", "Saw True."]
    assert details.actions == []
    with pytest.raises(UsageError, match="step a is done"):
        await runner.session("s").retry_step("a")
    with pytest.raises(NotFound, match="Its steps are a"):
        await runner.session("s").step("b")


@slow
async def test_a_failed_step_is_retried_once_with_the_users_advice(
    team, task, resume, runner, project
):
    team.steps = [step("a", review=False), step("b", "a", review=False)]
    team.work["a"] = [GIVE_UP, bash("echo mended > a.txt")]
    assert (await task(mode="auto", until="test -f b.txt")).status == "failed"
    session = runner.session("s")
    seen = await session.step("a")
    await session.retry_step("a", "Try harder.", expect=seen.version)
    with pytest.raises(Settled, match="chosen to retry step a already"):
        await session.skip_step("a", expect=seen.version)
    assert (await session.team()).resumable
    assert (await resume()).status == "completed"
    assert "The user says: Try harder." in team.requests("a")[-1].text
    assert files(project).keys() >= {"a.txt", "b.txt"}
    assert (await session.team()).verified
    assert outcomes(await session.step("a"))[0] == ["work failed", "user retry"]
    with pytest.raises(Settled, match="has changed since you looked"):
        await session.skip_step("a", expect=seen.version)


@slow
async def test_a_step_is_skipped_and_a_post_heard_while_the_task_runs(
    team, begin, runner, states, project, tmp_path
):
    team.steps = [step("a", review=False), step("b", "a"), step("c", "b", review=False)]
    team.work["a"] = [bash(f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; touch a.txt")]
    going, session = await begin(), runner.session("s")
    async with asyncio.timeout(60):
        while not team.requests("a"):
            await asyncio.sleep(0.02)
    with pytest.raises(UsageError, match="step a is working"):
        await session.skip_step("a")
    with pytest.raises(UsageError, match="no seat 'c' is at work"):
        await session.post("hello", to="c")
    await session.skip_step("b")
    assert [(await session.post("Use tabs.", key="k")).number for _ in range(2)] == [1, 1]
    assert (await session.post("Only you.", to="A")).recipient == "worker.a"
    (tmp_path / "go").touch()
    assert (await going.wait()).status == "completed"
    assert await states() == {"a": "done", "b": "skipped", "c": "done"}
    heard = {seat: team.requests(seat)[-1].text for seat in "ac"}
    assert [heard[seat].count("Use tabs.") for seat in "ac"] == [1, 1]
    assert ["Only you." in heard[seat] for seat in "ac"] == [True, False]
    assert "A teammate wrote this" not in heard["a"]


def test_the_planner_does_not_overrule_what_the_user_decided_during_its_turn():
    task = Task()
    for event in (
        events.Planned((PlanStep("a", "do"),)),
        events.StepBegan("a"),
        events.StepRejected("a", "no", final=True),
        events.PlannerWoken("a is stuck"),
        events.Decided("a", "retry", by_user=True),
        events.Decided("a", "fail"),
        events.PlannerFinished(""),
    ):
        apply_task_event(task, event)
    assert task.steps["a"].stage == "queued"


@slow
async def test_a_task_that_is_paused_in_the_queue_goes_back_to_it(
    team, runner, run, model, project, configure
):
    configure("[queue]\ntasks = 1")
    runtime, create = runner._runtime, call("task_create", project="project", goal="g")
    await add_project(runtime, str(project))
    model.script(create + create + create, say("queued"), when="please")
    await run("please", manager=True)
    first, second, third = [each.id for each in await list_tasks(runtime)]

    async def admitted():
        rows = [await runtime.db.read(sessions.find, id) for id in (first, second, third)]
        return [row.id for row in rows if row.detached and not row.finished]

    for _ in range(2):
        await runner.session(second).pause()
        assert [each.shown_status for each in await list_tasks(runtime)][1] == "paused"
        assert " · paused · " in drawn(await runner.session(second).team())
        assert (await (await runner.resume(second)).wait()).status == "queued"
        assert await admitted() == [first]
    await runner.session(second).pause()
    await runner.session(second).answer("allow")
    await runtime.db.write(give_to_daemon, second)
    assert await admitted() == [first]
    assert (await runner.session(second).info()).status == "queued"
    await runner.session(second).pause()
    await runner.session(first).stop()
    assert await admitted() == [third]
    await (await runner.resume(second)).wait()
    await runner.session(third).stop()
    assert await admitted() == [second]
    assert not team.requests("planner")
    team.steps = [step("a", review=False)]
    assert (await (await runner.resume(second)).wait()).status == "completed"


@slow
def test_the_commands(agent, team, model):
    team.steps = [step("a"), step("b", "a", review=False)]
    team.work["a"] = [GIVE_UP]
    agent.cli("team", "run", "goal", "--session", "s", "-m", model.name, "--base-url", model.url)
    assert (
        "work: failed\n    Its worker gave up: no idea" in agent.cli("team", "step", "s", "a").out
    )
    assert agent.cli("team", "step", "s", "a", "--json").json["actions"] == ["retry", "skip"]
    assert "step b is pending" in agent.cli("team", "retry", "s", "b").err
    assert "go on with: treadle resume s" in agent.cli("team", "skip", "s", "a").err
    agent.cli("team", "post", "s", "Be brief.")
    assert agent.cli("resume", "s").code == 0
    assert "user → everyone\n  Be brief." in agent.cli("team", "room", "s").out
