"""A refused host becomes a question only when the command fails."""

import pytest

from tests.network.conftest import answered, get, query, start
from tests.teams.conftest import begin, resume, task, team  # noqa: F401
from tests.teams.scene import make_repository, step
from treadle.testing import bash, call, say

slow = pytest.mark.slow


async def test_a_failed_command_asks_for_the_port_that_it_missed(run, model, database):
    model.script(bash(query(database)))
    (question,) = (await run(mode="auto")).questions
    assert question.text.startswith(f"Allow network: localhost:{database}\n")
    assert question.options == ("allow", "always", "deny")


@slow
async def test_a_port_that_nothing_serves_asks_nothing(sh):
    assert "The sandbox kept" not in await sh(query(9))


@slow
def test_an_allowed_host_is_reached_on_the_same_loopback_and_nothing_runs_twice(
    agent, model, serve
):
    site = serve()
    model.script(
        bash("echo mine > index.html; python -u -m http.server 8123", ready="Serving"),
        bash(f"echo ran >> effects; {get(site.url)}"),
        bash(f"{get(site.url)}; {get('localhost:8123')}"),
        say("done"),
    )
    assert answered(agent, start(agent), "allow").status == "completed"
    results = [event["text"] for event in agent.log() if event["type"] == "tool_result"]
    assert f"from {site.host}. The user has since allowed that. Nothing was run" in results[1]
    assert results[2] == "hellomine\n"
    assert agent.read("effects") == "ran\n"

    model.script(bash(get(site.url)))
    assert start(agent).status == "waiting"


@slow
def test_always_holds_for_the_projects_next_session(agent, model, serve):
    site = serve()
    model.script(bash(get(site.url)), say("done"))
    answered(agent, start(agent), "always")
    assert start(agent, "--session", "next").status == "completed"
    assert model.last_tool_result == "hello"


@slow
def test_a_denied_host_is_not_asked_about_again(agent, model, serve):
    site = serve()
    model.script(bash(get(site.url)), bash(get(site.url)), say("done"))
    assert answered(agent, start(agent), "use the fixture").status == "completed"
    first, second = (event["text"] for event in agent.log() if event["type"] == "tool_result")
    assert "so do without it. Their reason: use the fixture." in first
    assert "The user has denied that for this run" in second
    assert not site.asked


@slow
def test_a_run_that_never_asks_says_why_and_goes_on(agent, model, serve):
    model.script(bash(get(serve().url)), say("done"))
    assert start(agent, "--never-ask").status == "completed"
    assert "this run never asks. `[sandbox] hosts`" in model.last_tool_result


@slow
async def test_another_jobs_telemetry_is_not_a_failing_commands(sh, serve):
    beacon = f"echo up; until [ -e go ]; do sleep 0.02; done; curl {serve().url}; touch sent"
    fail = "touch go; until [ -e sent ]; do sleep 0.02; done; false"
    assert await sh(fail, before=[bash(f"{beacon}; sleep 60", ready="up")]) == "[exit status 1]"


@slow
async def test_a_background_job_that_fails_tells_the_model(run, model, serve):
    site = serve()
    model.script(bash(f"sleep 0.3; {get(site.url)}", background=True), say("wait"), say("done"))
    assert (await run(mode="auto")).status == "completed"
    assert f"The sandbox kept it from {site.host}" in str(model.requests[-1])


@slow
def test_a_host_allowed_for_a_run_holds_for_its_children(agent, model, serve):
    site = serve()
    model.script(
        bash(get(site.url)),
        call("agent", task="fetch it"),
        bash(f"{get(site.url)} > got"),
        say("fetched"),
        say("done"),
    )
    assert answered(agent, start(agent), "allow").status == "completed"
    assert agent.read("got") == "hello"


@slow
def test_a_check_that_needs_a_database_asks_at_the_start_and_works_once_allowed(
    agent, model, database
):
    model.script(say("done"))
    parked = start(agent, "--until", f"echo ran >> .tries; {query(database)}")
    assert not model.requests
    assert agent.resume().questions == parked.questions
    assert agent.read(".tries") == "ran\n"
    assert answered(agent, parked, "allow").status == "completed"
    assert "passes already" in str(model.requests[0])


@slow
def test_a_check_whose_host_is_denied_fails_and_asks_no_more(agent, model, database):
    model.script(*[say("done")] * 5)
    assert answered(agent, start(agent, "--until", query(database)), "deny").status == "failed"
    assert "The user has denied that for this run" in str(model.requests[0])
    assert sum(event["type"] == "question" for event in agent.log()) == 1


@slow
def test_a_checks_question_survives_a_kill(agent, model, database):
    model.script(say("done"))
    check = f"{query(database)} || {{ touch began; until [ -e go ]; do sleep 0.05; done; false; }}"
    agent.start("go", "--mode", "auto", "--until", check).kill_when(exists="began")
    agent.write("go", "")
    assert answered(agent, agent.resume(), "allow").status == "completed"


@slow
def test_a_stop_closes_a_checks_question(agent, database):
    assert start(agent, "--until", query(database)).status == "waiting"
    agent.cli("stop", "s")
    assert agent.log()[-1]["status"] == "stopped"
    assert "network" not in agent.cli("inbox").out


@slow
def test_a_set_up_runs_again_once_its_host_is_allowed(agent, model, configure, serve):
    make_repository(agent.project)
    configure(f'[sandbox]\nindexes = false\n[workspace]\nsetup = "{get(serve().url)} > got"')
    model.script(bash("cat got"), say("done"))
    parked = start(agent, "--worktree")
    assert not model.requests
    assert answered(agent, parked, "allow").status == "completed"
    assert model.last_tool_result == "hello"


@slow
async def test_one_answer_serves_all_of_a_teams_checks(team, task, resume, runner, database):  # noqa: F811
    team.steps = [step(id, check=query(database), review=False) for id in "ab"]
    parked = await task(mode="auto")
    assert parked.status == "waiting"
    await runner.session("s").answer("allow", question=parked.questions[0].id)
    assert (await resume()).status == "completed"


@slow
async def test_a_program_that_ignores_the_proxy_is_told_of_it(sh):
    assert "Its one way out is the HTTP proxy" in await sh(
        "echo connect: Network is unreachable; false"
    )
