"""Which session a command takes when it is given none."""

import pytest

from tests.teams.scene import Team, make_repository, step
from treadle.client.queries import latest
from treadle.core.errors import UsageError
from treadle.loops import operations, triggers
from treadle.loops.definition import Loop
from treadle.loops.schedule import Every
from treadle.teams.manager.operations import add_project, list_tasks
from treadle.testing import call, say

slow = pytest.mark.slow


@pytest.fixture
def fire(runtime, model, project):
    """Adds a loop, fires it, and gives the id of the session that it ran in."""
    model.respond(lambda request: say("Done."))

    async def fire(**fields):
        options = {"model": model.name, "base_url": model.url}
        usual = {"name": "n", "prompt": "look", "cwd": str(project), "options": options}
        await operations.add(runtime, Loop(trigger=Every(3600), **usual, **fields))
        driver = await triggers.run_now(runtime, "n")
        await driver.left()
        return driver.session.id

    return fire


async def test_a_loops_session_is_the_latest_only_once_the_user_goes_on_in_it(
    fire, run, runtime, project
):
    await run(mode="auto")
    fired = await fire()
    assert await latest(runtime, project) == "s"
    await run(session=fired, mode="auto")
    assert await latest(runtime, project) == fired


@slow
async def test_a_folder_with_only_a_loops_session_has_no_latest(fire, runtime, project):
    fired = await fire()
    with pytest.raises(UsageError, match="that you started"):
        await latest(runtime, project)
    assert await latest(runtime, project, prefer_unfinished=True) == fired


@slow
@pytest.mark.parametrize("target", ["older", "newer"])
async def test_a_firing_in_a_conversation_does_not_move_it(fire, run, runtime, project, target):
    for name in ("older", "newer"):
        await run(session=name, mode="auto")
    assert await fire(session=target) == target
    assert await latest(runtime, project) == "newer"


@slow
async def test_a_loops_team_is_passed_over(fire, run, runtime, model, project):
    make_repository(project)
    await run(mode="auto")
    Team(model).steps = [step("a")]
    await fire(team=True)
    assert await latest(runtime, project) == "s"


@slow
async def test_a_managers_task_is_passed_over(run, runtime, model, project, tmp_path):
    make_repository(project)
    await add_project(runtime, str(project), "shop")
    model.script(say("Done."), when="<me>")
    model.script(call("task_create", project="shop", goal="g"), say("Queued."), when="<boss>")
    await run("<me>", mode="auto")
    await run("<boss>", session="boss", cwd=tmp_path, manager=True)
    assert len(await list_tasks(runtime)) == 1
    assert await latest(runtime, project) == "s"


@slow
async def test_a_manager_that_its_task_woke_is_passed_over(run, runner, runtime, model, project):
    make_repository(project)
    await add_project(runtime, str(project), "shop")
    model.script(say("Done."), when="<me>")
    create = call("task_create", project="shop", goal="g")
    model.script(create, say("Queued."), say("It was stopped."), when="<boss>")
    await run("<boss>", session="boss", manager=True)
    assert await latest(runtime, project) == "boss"
    await run("<me>", mode="auto")
    (task,) = await list_tasks(runtime)
    await runner.session(task.id).stop()
    assert (await (await runner.resume("boss")).wait()).text == "It was stopped."
    assert await latest(runtime, project) == "s"


@slow
def test_bare_commands_take_the_users_session_after_a_loop_has_fired(agent, model, project):
    make_repository(project)
    usual = ["--model", model.name, "--base-url", model.url]
    model.script(call("write", path="mine", content="1"), say("Done."), say("Again."), when="<me>")
    model.script(call("write", path="loops", content="2"), say("Done."), when="<loop>")
    agent.cli("run", *usual, "--session", "me", "--worktree", "<me>")
    agent.cli("loop", "add", "n", "--every", "1h", *usual, "<loop>")

    def after_a_firing(*arguments):
        model.script(say("Done."), when="<loop>")
        assert agent.cli("loop", "run", "n").code == 0
        return agent.cli(*arguments)

    assert "mine" in after_a_firing("diff", "--names").out
    assert after_a_firing("merge", "--json").json["files"] == ["mine"]
    assert after_a_firing("run", "-c", *usual, "more").out == "Again.\n"
    assert after_a_firing("undo", "--json").json["titles"] == ["run 2: more"]
    assert (project / "loops").exists()
