import asyncio
import os
from pathlib import Path

import pytest

from tests.goals.support import notes, verdict, write
from tests.harness import until
from tests.teams.scene import Team, files, make_repository, step
from treadle.client.session import run_of
from treadle.core.events import Noted
from treadle.goals import preflight
from treadle.loops import triggers
from treadle.loops.definition import Loop
from treadle.loops.operations import add
from treadle.loops.schedule import Every
from treadle.sessions.caller import CallerResources
from treadle.teams import operations
from treadle.testing import bash, fail, say

slow = pytest.mark.slow


async def shown(run):
    """What the run's one preflight told people."""
    events = [record.event async for record in run]
    (note,) = (e for e in events if isinstance(e, Noted) and e.topic == "preflight")
    return note.text


@slow
async def test_the_model_and_the_user_hear_how_the_checks_stand(start, model):
    model.script(say("I need more time."))
    checks = ["true", "echo 2 of 3 failed; false", "no-such-runner -q"]
    text = await shown(await start(mode="auto", until=checks, max_steps=1))
    for told in (text, model.requests[0].last):
        assert "`true` passes already" in told
        assert "fails for now: exit status 1\n" in told
        assert "WARNING: `no-such-runner -q` cannot run" in told
        assert "no-such-runner: command not found" in told
    assert text.count("WARNING") == 1


@slow
@pytest.mark.parametrize(
    "command", ["make test", "make lint", "python -m no_such_runner", "sh -c 'absent; exit 1'"]
)
async def test_a_runner_that_is_missing_behind_another_stands_out(start, model, project, command):
    write(project, {"Makefile": "test:\n\tno-such-runner\n"})
    model.script(say("done"))
    assert "cannot run" in await shown(await start(mode="auto", until=command, max_steps=1))


async def test_a_pass_before_the_work_verifies_nothing(run, model, project):
    write(project, {"built": ""})
    model.script(bash("rm built"), say("done"))
    assert (await run(mode="auto", until="test -f built", max_steps=2)).status == "limit"


@slow
async def test_a_slow_check_is_cut_short_and_has_its_time_in_the_round(start, model, monkeypatch):
    monkeypatch.setattr(preflight, "MAX_SECONDS", 1)
    model.script(say("done"))
    run = await start(mode="auto", until="sleep 2")
    (noted,) = await notes(run, "preflight")
    assert noted["checks"] == [{"command": "sleep 2", "outcome": "cut short"}]
    assert "no failure" in model.requests[0].last
    assert (await run.wait()).status == "completed"


@slow
async def test_it_runs_once_for_each_run_and_not_again_after_a_providers_failure(
    run, runner, model, project
):
    model.script(fail(401), say("done"), say("again"), say("and again"))
    options = {"mode": "auto", "until": "echo ran >> effects"}
    assert (await run(**options)).status == "failed"
    assert (await (await runner.resume("s")).wait()).status == "completed"
    assert (project / "effects").read_text() == "ran\n" * 2
    await run(**options)
    assert (project / "effects").read_text() == "ran\n" * 4
    await run(**options, preflight=False)
    assert (project / "effects").read_text() == "ran\n" * 5


@slow
async def test_a_steer_during_it_joins_the_first_request(start, model, project):
    model.script(say("done"))
    run = await start(mode="auto", until="touch began; until test -e go; do sleep 0.01; done")
    await asyncio.to_thread(until, (project / "began").exists)
    await run.send("Mind the docs.")
    (project / "go").touch()
    assert (await run.wait()).status == "completed"
    assert "Mind the docs." in model.requests[0].last


async def test_a_stop_ends_it_and_no_model_is_paid(start, model, project):
    run = await start(until="echo $$ > pid.new; mv pid.new pid; exec sleep 600")
    await asyncio.to_thread(until, (project / "pid").exists)
    await run.stop()
    assert (await run.wait()).status == "stopped"
    assert not model.requests
    with pytest.raises(ProcessLookupError):
        os.kill(int((project / "pid").read_text()), 0)


@slow
async def test_what_it_writes_is_not_in_the_baseline(start, model, project):
    write(project, {"tests/test_a.py": ""})
    model.script(say("done"))
    run = await start(mode="auto", until="touch tests/log", protect="tests", max_steps=1)
    assert "the checks changed protected files" in await shown(run)
    assert (await run.wait()).status == "limit"


@slow
def test_undo_takes_back_what_it_wrote(agent, model):
    model.script(say("done"))
    agent.write("code", "as it was")
    assert agent.run("go", "--mode", "auto", "--until", "echo tidy > code").status == "completed"
    assert agent.cli("undo", "s").code == 0
    assert agent.read("code") == "as it was"


@slow
async def test_a_planner_hears_it_and_what_it_wrote_is_not_merged(runner, model, project):
    make_repository(project)
    team = Team(model)
    team.steps = [step("a")]
    check = "test -e a.txt || { touch litter; echo spoilt > shared.txt; echo no $((1+1)); false; }"
    options = {"model": model.name, "base_url": model.url, "mode": "auto", "until": check}
    driver = await operations.start(
        runner._runtime, "the goal", "s", project, options, CallerResources()
    )
    assert (await run_of(driver).wait()).status == "completed"
    assert "no 2" in team.briefings()[0]
    assert files(project) == {"a.txt": "a", "shared.txt": "base"}


@slow
@pytest.mark.parametrize(("holds", "runs"), [(False, ""), (True, "ran\n" * 2)])
async def test_it_waits_for_a_loops_condition(runner, model, project, holds, runs):
    write(project, {"effects": ""})
    model.script(verdict(holds), when="it rains")
    model.script(say("done"))
    options = {"model": model.name, "base_url": model.url, "until": "echo ran >> effects"}
    fields = {"prompt": "Go.", "cwd": str(project), "options": options, "condition": "it rains"}
    await add(runner._runtime, Loop(name="watch", trigger=Every(3600), **fields))
    await (await triggers.run_now(runner._runtime, "watch")).left()
    assert (project / "effects").read_text() == runs


@slow
async def test_it_follows_the_set_up_whose_files_are_in_the_baseline(
    start, model, project, configure
):
    make_repository(project)
    configure('[workspace]\nsetup = "mkdir tests && touch tests/generated"')
    model.script(say("done"))
    run = await start(mode="auto", worktree=True, until="ls tests/generated", protect="tests")
    assert "passes already" in await shown(run)
    assert (await run.wait()).status == "completed"


@slow
@pytest.mark.parametrize(
    ("command", "warning"),
    [
        ("touch ~/notes/made", "refused a write to "),
        ("cat ~/.treadle/config.toml", "hides "),
    ],
)
async def test_a_refusal_by_the_sandbox_stands_out_in_full(
    start, model, configure, command, warning
):
    configure("")
    (Path.home() / "notes").mkdir()
    model.script(say("done"))
    last = (await shown(await start(mode="auto", until=command, max_steps=1))).splitlines()[-1]
    assert last.startswith(f"    WARNING: The sandbox {warning}")
    assert f"[{last.partition('WARNING: ')[2]}]" in model.requests[0].last


@slow
async def test_a_teams_check_may_write_an_ignored_file_once_it_gets_further(runner, model, project):
    make_repository(project)
    write(project, {".git/info/exclude": "*.log"})
    team = Team(model)
    team.steps = [step("a")]
    options = {"model": model.name, "base_url": model.url, "mode": "auto", "protect": ["tests"]}
    options["until"] = "test -e a.txt && mkdir -p tests && touch tests/out.log"
    driver = await operations.start(
        runner._runtime, "the goal", "s", project, options, CallerResources()
    )
    assert (await run_of(driver).wait()).status == "completed"


@slow
async def test_a_conversation_does_not_wait_again_for_checks_that_have_passed(run, model, project):
    model.respond(lambda request: say("done"))

    async def times(**options):
        (project / "effects").write_text("")
        usual = {"mode": "auto", "until": "echo ran >> effects", "attended": True}
        assert (await run(**usual | options)).status == "completed"
        return (project / "effects").read_text().count("ran")

    assert [await times(), await times()] == [2, 1]
    assert await times(until="echo ran again >> effects") == 2


async def test_a_read_only_run_is_not_held_to_the_configs_check(run, model, configure):
    configure('until = "false"\n')
    model.respond(lambda request: say("They fail for want of a fixture."))
    assert (await run(mode="read-only", max_steps=1)).status == "completed"
    assert (await run(mode="auto", max_steps=1, session="writes")).status == "limit"
    asked = await run(mode="read-only", until="false", max_steps=1, session="asked")
    assert asked.status == "limit"
