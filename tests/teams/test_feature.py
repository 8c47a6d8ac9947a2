import asyncio

import pytest

from tests.external_agents.test_feature import Other
from tests.harness import until
from tests.teams.scene import files, git, plan, seat_of, step
from treadle.core.errors import UsageError
from treadle.inbox.report import report
from treadle.jobs.sandbox.detection import Missing, detect
from treadle.sessions import start
from treadle.sessions.caller import CallerResources
from treadle.teams import operations
from treadle.testing import bash, call, fail, say
from treadle.work.merging import merge

slow = pytest.mark.slow


def held(folder):
    """A command that says it has begun, and then waits to be released."""
    wait = f"until [ -e {folder}/go ]; do sleep 0.02; done"
    return bash(f"echo once >> {folder}/began; {wait}; echo a > a.txt")


def passing_after(calls):
    return lambda request: call("verdict", passed=True) if request.step else calls


async def begun(folder):
    await asyncio.to_thread(until, (folder / "began").exists)


@slow
async def test_steps_build_on_each_other_and_end_on_the_tasks_branch(team, task, project, runner):
    team.steps = [step("a", check="test -e a.txt; touch litter"), step("b", "a", review=False)]
    team.work["b"] = [bash("cp a.txt b.txt")]
    (project / "shared.txt").write_text("my edit\n")
    head = git(project, "rev-parse", "HEAD")

    result = await task(until="test -e b.txt && touch more-litter")

    assert (result.status, result.text) == ("completed", "The report.")
    assert files(project) == {"a.txt": "a", "b.txt": "a", "shared.txt": "base"}
    assert git(project, "rev-parse", "HEAD") == head
    assert git(project, "status", "--porcelain") == "M shared.txt"
    brief = team.requests("b")[0].first
    assert "the goal" in brief and "I did a.\n  Files changed: a.txt" in brief
    assert "<do a>" not in brief
    assert {"+a" in request.first for request in team.requests("reviewer")} == {True}
    assert len(team.briefings()) == 2
    work = await runner.session("s").work()
    assert (work.state, [each.passed for each in work.results]) == ("verified", [True])
    # A plan and a verdict each end their turn, so only the closing report takes another request.
    assert (len(team.requests("planner")), len(team.requests("reviewer"))) == (2, 1)
    (entry,) = (await report(runner._runtime, 0)).completed
    assert entry.checks == ("test -e b.txt && touch more-litter",)
    assert sorted((await merge.merge(runner._runtime, "s")).files) == ["a.txt", "b.txt"]


@slow
async def test_a_planner_with_an_error_to_read_keeps_its_turn(team, task):
    team.steps = [step("a", check="false", review=False)]
    mended = call("decide", step="a", action="retry", check="true")
    team.orders["is stuck"] = call("read", path="missing") + mended
    assert (await task()).status == "completed"
    assert [each.messages[-1].role for each in team.requests("planner")] == [
        *("user", "user", "tool", "user")
    ]


@slow
async def test_a_third_failure_goes_to_the_planner(team, task, states):
    team.steps = [step("a", check="echo no luck; false"), step("b", "a")]
    team.orders["is stuck"] = call("decide", step="a", action="fail")

    result = await task()

    assert result.status == "failed" and "a, b" in result.text and "The report." in result.text
    told = [request.last for request in team.requests("a") if request.messages[-1].role == "user"]
    assert ["no luck\n" in text + "\n" for text in told] == [False, True, True]
    assert await states() == {"a": "failed", "b": "pending"}
    assert team.requests("reviewer") == []


@slow
@pytest.mark.parametrize(("action", "made"), [("retry", {"ok", "b.txt"}), ("skip", {"b.txt"})])
async def test_the_planner_retries_or_skips_a_stuck_step(team, task, project, action, made):
    team.steps = [
        step("a", check="touch litter; test -e ok", review=False),
        step("b", "a", review=False),
    ]
    team.work["a"] = [*[bash("true")] * 3, bash("touch ok")]
    team.orders["is stuck"] = call("decide", step="a", action=action, feedback="touch it")

    assert (await task()).status == "completed"
    assert files(project).keys() == {"shared.txt", *made}
    assert ("touch it" in team.requests("a")[-1].text) == (action == "retry")


@slow
async def test_no_verdict_is_not_a_pass(team, task, project):
    team.steps, team.review = [step("a")], lambda request: say("Looks good to me!")

    assert (await task()).status == "failed"
    assert "a.txt" not in files(project)


@slow
async def test_markers_that_are_left_in_a_file_are_never_merged(team, task, project):
    team.steps = [step("a", review=False), step("b", review=False)]
    mend = call("bash", command="echo both > shared.txt")
    team.work = {id: [bash(f"echo {id} > shared.txt"), bash("true"), mend] for id in "ab"}

    assert (await task(mode="auto")).status == "completed"
    assert files(project) == {"shared.txt": "both"}
    assert "<<<<" not in git(project, "log", "-p", "-m", "treadle/s")
    assert any("still in shared.txt" in request.last for request in team.model.requests)


@slow
async def test_a_failure_of_the_combined_result_goes_to_the_planner(team, task, project):
    team.steps = [step("a", review=False)]
    team.work = {"a": [bash("echo x > shared.txt")], "mend": [bash("echo base > shared.txt")]}
    team.orders["shared.txt was changed"] = plan(step("mend", review=False))
    team.orders["`test -e b.txt` failed"] = plan(step("b", review=False))

    result = await task(until="test -e b.txt", protect="shared.txt", goal="all is well")

    assert result.status == "completed"
    assert files(project) == {"b.txt": "b", "shared.txt": "base"}
    assert "all is well" in team.requests("reviewer")[0].first


@slow
async def test_a_task_whose_result_does_not_pass_has_failed(team, task, runner):
    team.steps = [step("a", review=False)]
    result = await task(until="false")
    assert result.status == "failed" and "did not pass" in result.text
    assert (await runner.session("s").work()).text == "failed: `false` failed"


@slow
async def test_a_gate_holds_only_its_dependants(team, task, resume, states):
    team.steps = [step("g", gate=True), step("a", "g", review=False), step("b", review=False)]

    result = await task()

    assert result.status == "waiting" and "<do g>" in result.questions[0].text
    assert await states() == {"g": "asking", "b": "done", "a": "pending"}
    assert (await resume()).questions == result.questions
    assert (await resume("allow")).status == "completed"


@slow
async def test_a_plan_is_shown_first_and_revised_on_request(team, task, resume, project, runner):
    team.steps = [step("a", check="true")]
    team.orders = {"They said: use b": plan(step("b")), "rather c": plan(step("c"))}

    (question,) = (await task(approve_plan=True)).questions
    assert "- a: <do a>\n  check: true" in question.text
    assert "<do b>" in (await resume("use b")).questions[0].text
    await runner.session("s").send("rather c")
    (question,) = (await resume()).questions
    assert "<do c>" in question.text

    assert (await resume("allow")).status == "completed"
    assert files(project).keys() == {"shared.txt", "c.txt"}


@slow
async def test_a_message_wakes_the_planner_while_workers_go_on(team, begin, project, tmp_path):
    team.steps, team.work["a"] = [step("a")], [held(tmp_path)]
    team.work["b"] = [bash(f"touch b.txt {tmp_path}/go")]
    team.orders["also b"] = plan(step("b"))
    run = await begin()
    await begun(tmp_path)

    await run.send("also b")

    assert (await run.wait()).status == "completed"
    assert files(project).keys() == {"shared.txt", "a.txt", "b.txt"}


@slow
async def test_a_pause_loses_no_work(team, begin, resume, runner, project, tmp_path):
    team.steps, team.work["a"] = [step("a")], [held(tmp_path)]
    run = await begin()
    await begun(tmp_path)

    await operations.pause(runner._runtime, "s")

    assert (await run.wait()).status == "limit"
    assert (await operations.describe_task(runner._runtime, "s")).paused
    (tmp_path / "go").touch()
    assert (await resume()).status == "completed"
    assert (tmp_path / "began").read_text() == "once\n" and "a.txt" in files(project)


@slow
async def test_a_task_that_nobody_runs_can_be_paused(team, task, resume, runner):
    team.steps = [step("g", gate=True)]
    (gate,) = (await task()).questions

    await operations.pause(runner._runtime, "s")

    assert (await operations.describe_task(runner._runtime, "s")).paused
    await asyncio.gather(*(driver.left() for driver in runner._runtime.drivers.values()))
    assert (await resume()).questions == (gate,)


@slow
async def test_a_workers_question_holds_only_its_own_step(team, task, resume, states):
    team.steps = [step("a", review=False), step("b")]
    team.work["a"] = [call("ask", question="Which?")]
    team.review = passing_after(call("read", path="b.txt"))

    assert [question.text for question in (await task(mode="auto")).questions] == ["Which?"]
    assert await states() == {"a": "working", "b": "done"}
    assert team.requests("reviewer")[-1].tool_results[0].strip().endswith("b")
    assert (await resume("this one")).status == "completed"


@slow
async def test_the_time_limit_parks_the_team(team, task, resume, tmp_path):
    team.steps, team.work["a"] = [step("a", review=False)], [held(tmp_path)]
    assert (await task(timeout="1s")).status == "limit"
    (tmp_path / "go").touch()
    assert (await resume(timeout="1h")).status == "completed"
    assert (tmp_path / "began").read_text() == "once\n"


@slow
async def test_a_stopped_task_can_be_taken_up_again(team, begin, task, states, project, tmp_path):
    team.steps, team.work["a"] = [step("a")], [held(tmp_path), bash("touch a.txt")]
    team.orders["was stopped"] = call("decide", step="a", action="retry")
    run = await begin()
    await begun(tmp_path)

    await run.stop()

    assert (await run.wait()).status == "stopped" and await states() == {"a": "stuck"}
    assert (await task("go on")).status == "completed"
    assert "a.txt" in files(project)


@slow
async def test_the_seats_spend_from_one_budget(team, task, resume):
    team.steps = [step("a"), step("b"), step("c", "a", "b")]

    parked = await task(max_tokens=8000)

    assert parked.status == "limit" and 0 < parked.usage.tokens <= 8000
    assert (await resume(max_tokens=10**7)).status == "completed"
    assert len(team.requests("a")) == 2


@slow
async def test_no_more_steps_run_at_once_than_there_are_workers(team, task):
    team.steps = [step(id, review=False) for id in "abc"]
    assert (await task(workers=1)).status == "completed"
    seats = [seat for seat in map(seat_of, team.model.requests) if seat != "planner"]
    assert seats == list("aabbcc")


@slow
async def test_resume_goes_on_after_the_planners_provider_failed(team, task, resume):
    team.steps = [step("a", review=False)]
    team.model.script(fail(401))
    result = await task()
    assert result.status == "failed" and "the planner failed" in result.text
    assert (await resume()).status == "completed"


@slow
async def test_an_outage_costs_the_workers_no_attempt(team, task, resume, project):
    team.steps = [step("a", review=False), step("b", review=False)]
    team.work = {"a": [fail(401)], "b": [fail(401)]}
    result = await task()
    assert result.status == "failed" and "the worker of" in result.text
    team.work = {}
    assert (await resume()).status == "completed"
    assert {"a.txt", "b.txt"} <= files(project).keys()
    assert not any("not accepted" in request.text for request in team.model.requests)


@slow
async def test_an_outage_is_no_verdict_and_resume_goes_on_with_the_review(
    team, task, resume, states, project
):
    team.steps, review = [step("a"), step("b")], team.review
    team.review = lambda request: fail(401)
    for result in (await task(), await resume()):
        assert result.status == "failed" and "the reviewer of" in result.text
        assert "stuck" not in (await states()).values()
    team.review = review
    assert (await resume()).status == "completed"
    assert {"a.txt", "b.txt"} <= files(project).keys()
    assert not any("not accepted" in request.text for request in team.model.requests)


@slow
async def test_a_check_asks_as_any_command_does(team, task, resume, tmp_path):
    team.steps = [step("a", check=f"touch {tmp_path}/checked", review=False)]
    team.work["a"] = [say("Nothing to do.")]

    (question,) = (await task(mode="ask")).questions

    assert "touch" in question.text and not (tmp_path / "checked").exists()
    assert (await resume("allow")).status == "completed"
    assert (tmp_path / "checked").exists()


@slow
@pytest.mark.skipif(isinstance(detect(), Missing), reason="needs a sandbox")
async def test_a_check_is_confined_to_the_workers_files(team, task, project):
    check = f"touch {project}/escaped; touch own && git status && ! (echo x >> .git)"
    team.steps = [step("a", check=check, review=False)]
    assert (await task(mode="auto")).status == "completed"
    assert not (project / "escaped").exists()


@slow
async def test_a_reviewer_cannot_write(team, task, project, home):
    team.steps = [step("a")]
    writes = call("write", path="w", content="x") + bash("cat a.txt; touch b")
    team.review = passing_after(writes)

    assert (await task()).status == "completed"
    by_tool, by_command = team.requests("reviewer")[-1].tool_results
    assert "Denied" in by_tool
    assert by_command.startswith("a\n") or "Denied" in by_command
    assert not [*home.glob("worktrees/*/work/[wb]")]


@slow
@pytest.mark.skipif(isinstance(detect(), Missing), reason="needs a sandbox")
async def test_a_denied_push_is_refused_in_every_seat(team, task, project, configure, tmp_path):
    configure('[permissions]\ndeny = ["bash(git push*)"]')
    git(tmp_path, "init", "-q", "--bare", "remote")
    command = f"git push {tmp_path}/remote HEAD:refs/heads/pushed"
    push = bash(command) + call("python", code=f"print(tools.bash(command={command!r}))")
    team.model.script(push + plan(step("a", check=command)) + plan(step("a")), when="the goal!")
    team.model.respond(team._reply, when="the goal!")
    for seat in ("<do a>\n\nThat is your step", "Review one step"):
        team.model.respond(team._reply, when=seat)
    team.work["a"] = [push]
    team.review = passing_after(push)

    result = await task("the goal!", tools=["bash", "python"])

    assert result.status == "completed"
    for seat in ("planner", "a", "reviewer"):
        by_bash, by_python, *_ = team.requests(seat)[-1].tool_results
        assert "Denied" in by_bash
        assert "Denied" in by_python
    assert "check of step a is denied" in team.requests("planner")[-1].tool_results[2]
    assert git(tmp_path / "remote", "for-each-ref") == ""


@slow
async def test_a_role_gives_a_seat_its_model_and_prompt(team, task, home):
    (home / "agents").mkdir()
    (home / "agents/worker.md").write_text("---\nmodel: openai-chat/small\n---\nBe terse.")
    team.steps = [step("a")]

    assert (await task()).status == "completed"
    for request in team.model.requests:
        chosen = request.body["model"] == "small" and "Be terse." in request.system
        assert chosen == (seat_of(request) == "a")


async def test_a_task_needs_a_repository_with_a_commit(task, project, runner):
    with pytest.raises(UsageError, match="needs a git repository"):
        await task()
    git(project, "init", "-q")
    with pytest.raises(UsageError, match="no commit"):
        await task()
    assert await runner.sessions() == []


@slow
def test_a_loop_starts_a_team(team, agent, model, project):
    team.steps = [step("a", review=False)]
    flags = ["--every", "1d", "--team", "-m", model.name, "--base-url", model.url]
    added = agent.cli("loop", "add", "nightly", *flags, "--condition", "it is time", "the goal")
    assert added.code == 0, added.err
    team.review = lambda request: call("verdict", passed=True, findings="It is.")

    result = agent.cli("loop", "run", "nightly", "--json").result

    assert result.status == "completed" and "it is time" in team.requests("reviewer")[0].first
    assert "a.txt" in files(project, f"treadle/{result.session}")


async def test_only_the_workers_of_a_fleet_need_the_seats_keys(team, runner, project, model):
    async def task(seat, **options):
        options |= {"model": model.name, "base_url": model.url}
        run = await start.draft(runner._runtime, "goal", "s", project, options, CallerResources())
        return await operations.as_task(runner._runtime, run, by_seat={"worker": seat})

    keyless = {"model": "anthropic/any"}
    assert (await task(keyless, fleet=True)).settings.options["seats"] == {"worker": keyless}
    with pytest.raises(UsageError, match=r"(?s)the worker cannot work.*ANTHROPIC_API_KEY"):
        await task(keyless)
    with pytest.raises(UsageError, match="the worker cannot work"):
        await task({"max_steps": "lots"}, fleet=True)


@slow
async def test_a_worker_may_be_another_agent(team, task, project, home, configure, tmp_path):
    other = Other(tmp_path, configure)
    other.script([{"run": "echo theirs > a.txt"}, {"say": "done"}])
    (home / "agents").mkdir()
    (home / "agents/worker.md").write_text("---\nmodel: acp/other\n---\n")
    team.steps = [step("a", check="test -e a.txt")]

    assert (await task()).status == "completed"
    assert files(project)["a.txt"] == "theirs" and "<do a>" in other.prompts[0]
    with pytest.raises(UsageError, match="the planner cannot work"):
        await task(model="acp/other")
