"""A task that cannot go on as planned: who hears of it, and how it ends."""

import socket
import sys

import pytest

from tests.harness import until
from tests.teams.scene import files, plan, seat_of, step
from tests.teams.test_feature import begun, held
from treadle.core.next_action import MAX_WAKEUPS
from treadle.inbox.report import report
from treadle.jobs.sandbox.detection import Missing, detect
from treadle.testing import bash, call, say

slow = pytest.mark.slow
WRONG = "echo looked for $((6 * 7)).txt; test -e 42.txt"
RIGHT = "test -e a.txt"


def correction(check=RIGHT):
    return call("decide", step="a", action="retry", check=check)


@pytest.fixture
def disputed(team):
    """The worker does its step, and then says twice that the check is wrong."""
    team.steps = [step("a", check=WRONG, review=False)]
    team.work["a"] = [bash("echo once >> a.txt"), say("The check names another file."), say("No.")]
    team.orders["is stuck"] = correction()
    return team


@slow
async def test_the_planner_hears_the_worker_and_corrects_the_check(disputed, task, project):
    assert (await task(mode="auto")).status == "completed"

    _, stuck, closing = disputed.briefings()
    for words in ("I did a.", "The check names another file.", "looked for 42.txt", WRONG):
        assert words in stuck
    assert RIGHT in disputed.requests("a")[-1].last
    assert f"`{RIGHT}` passed, which you put in place" in closing
    assert files(project) == {"a.txt": "once", "shared.txt": "base"}


@slow
@pytest.mark.parametrize("after_a_check", [False, True])
async def test_a_worker_that_gives_up_goes_to_the_planner_at_once(
    disputed, task, project, after_a_check
):
    work, giving_up = bash("echo once >> a.txt"), call("give_up", reason="It names another file.")
    turns = [work, giving_up] if after_a_check else [work + giving_up]
    disputed.work["a"] = [*turns, say("Done.")]

    assert (await task(mode="auto")).status == "completed"
    _, stuck, _ = disputed.briefings()
    assert "Its worker gave up: It names another file." in stuck
    assert ("looked for 42.txt" in stuck) == after_a_check
    assert files(project) == {"a.txt": "once", "shared.txt": "base"}


@slow
async def test_a_planner_that_gives_up_ends_the_task_with_its_reason(disputed, task, runner):
    disputed.orders["is stuck"] = call("give_up", reason="The goal contradicts itself.")

    result = await task(mode="auto")

    assert (result.status, result.text) == ("failed", "The goal contradicts itself.")
    (entry,) = (await report(runner._runtime, 0)).failed
    assert entry.gave_up


@slow
async def test_a_corrected_check_is_held_to_the_rules(disputed, task, configure, project):
    configure('[permissions]\ndeny = ["bash(git push*)"]')
    disputed.orders["is stuck"] = correction("git push")

    assert (await task(mode="auto")).status == "failed"
    assert "check of step a is denied" in disputed.requests("planner")[-1].text
    assert "a.txt" not in files(project)


@slow
async def test_an_approval_of_one_check_does_not_cover_the_next(disputed, task, resume, configure):
    configure('[permissions]\nask = ["bash(test *)"]')
    assert WRONG in (await task(mode="auto")).questions[0].text
    assert RIGHT in (await resume("allow")).questions[0].text
    assert (await resume("allow")).status == "completed"


@slow
async def test_whoever_approved_the_plan_is_asked_about_a_new_check(disputed, task, resume):
    await task(mode="auto", approve_plan=True)
    (question,) = (await resume("allow")).questions
    assert RIGHT in question.text and "the plan that you approved had another" in question.text
    assert (await resume("allow")).status == "completed"


@slow
async def test_the_judge_sees_the_steers_the_diff_and_the_checks(
    team, begin, runner, tmp_path, project, configure
):
    configure('[permissions]\ndeny = ["read(secret.txt)"]')
    team.steps = [step("a", review=False), step("b", "a", review=False)]
    team.work["a"] = [held(tmp_path), say("Noted.")]
    team.work["b"] = [bash("echo b > b.txt; echo hush > secre$(echo t).txt")]
    run = await begin(until="echo $((6 * 7)) tests ran", goal="all is well")
    await begun(tmp_path)
    await run.send("keep it short")
    await runner.session("s~worker.a").send("use lower case")
    (tmp_path / "go").touch()

    assert (await run.wait()).status == "completed"
    brief = team.requests("reviewer")[0].first
    assert "<steers>\nkeep it short\n\nTo worker.a: use lower case\n</steers>" in brief
    assert "passed\n42 tests ran" in brief
    assert "\n+a\n" in brief and "\n+b\n" in brief
    assert "secret.txt" in files(project) and "hush" not in brief


@slow
async def test_a_steer_that_follows_a_pass_is_judged_too(team, begin, tmp_path):
    def review(request):
        (tmp_path / "began").touch()
        until((tmp_path / "go").exists)
        return call("verdict", passed="in French" not in request.first, findings="So.")

    team.steps, team.review = [step("a", review=False)], review
    run = await begin(goal="all is well")
    await begun(tmp_path)
    await run.send("and in French")
    (tmp_path / "go").touch()

    assert (await run.wait()).status == "failed"


@slow
async def test_the_first_run_of_the_checks_reaches_the_planner_and_is_no_steer(team, task):
    team.steps = [step("a", review=False)]
    check = "test -e a.txt || { echo $((6 * 7)) missing; false; }"

    assert (await task(mode="auto", until=check, goal="all is well")).status == "completed"
    first, _ = team.briefings()
    goal, _, rest = first.partition("\n\nFrom Treadle, not from the user:\n")
    assert goal == "the goal" and "42 missing" in rest
    assert not any("42 missing" in each.text for each in team.requests("a"))
    assert "<steers>\nNothing.\n" in team.requests("reviewer")[0].first


def keep_planning(team, cue):
    """Whenever it hears the cue, the planner adds a step."""

    def reply(request):
        if seat_of(request) == "planner" and cue in request.last:
            return plan(step(f"more{request.step}", review=False))
        return team._reply(request)

    team.model.respond(reply, when="keep at it")


@slow
@pytest.mark.parametrize(("changes", "rounds"), [(0, 3), (2, 5)])
async def test_three_failed_rounds_on_one_tree_end_the_task(team, task, tmp_path, changes, rounds):
    team.steps = [step("a", review=False)]
    team.work = {f"more{n}": [bash("true")] for n in range(1 + changes, 40)}
    keep_planning(team, "New steps could mend it")
    check = f"echo >> {tmp_path}/rounds; echo $RANDOM$RANDOM | tee litter; false"

    result = await task("keep at it", until=check, preflight=False)

    assert result.status == "failed" and result.text.startswith("the task stalled: 3 rounds")
    assert result.text.partition("failed: exit status 1\n")[2].split()[0].isdigit()
    assert (tmp_path / "rounds").read_text() == "\n" * rounds


@slow
async def test_a_run_that_never_asks_denies_a_gate(team, task, states):
    team.steps = [step("g", gate=True), step("a", "g"), step("b", review=False)]

    result = await task(mode="auto", never_ask=True)

    assert result.status == "failed" and not result.questions
    assert "this gate needs the user's approval, and this run never asks" in team.briefings()[1]
    assert await states() == {"g": "failed", "b": "done", "a": "pending"}


@slow
async def test_a_run_that_never_asks_denies_a_plan(team, task):
    team.steps = [step("a")]

    result = await task(mode="auto", never_ask=True, approve_plan=True)

    assert result.status == "failed" and not team.requests("a")
    assert result.text.startswith("the plan needs the user's approval, and this run never asks")
    assert "never asks" in team.briefings()[1]


@slow
async def test_a_run_that_never_asks_ends_when_the_planner_will_not_rest(team, task):
    team.steps = [step("g", gate=True)]
    team.orders["is stuck"] = call("decide", step="g", action="retry")

    result = await task(mode="auto", never_ask=True)

    assert result.status == "failed" and f"has had {MAX_WAKEUPS} turns" in result.text


@slow
async def test_a_run_that_never_asks_denies_what_a_seat_or_a_check_would_ask(team, task, states):
    team.steps = [step("a", check="touch checked", review=False)]

    result = await task(mode="ask", never_ask=True)

    assert result.status == "failed" and await states() == {"a": "failed"}
    assert "never asks" in team.requests("a")[-1].tool_results[0]
    assert "Its check is denied" in team.briefings()[1]


@slow
@pytest.mark.skipif(isinstance(detect(), Missing), reason="needs a sandbox")
@pytest.mark.parametrize("never_ask", [False, True])
async def test_a_check_that_needs_a_port_of_the_user_s(team, task, resume, states, never_ask):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        connect = f"import socket; socket.create_connection(('localhost', {port}))"
        check = f'{sys.executable} -c "{connect}" || {{ echo localhost:{port} refused; false; }}'
        team.steps = [step("a", check=check, review=False), step("b", review=False)]

        result = await task(mode="auto", never_ask=never_ask)

        if never_ask:
            assert result.status == "failed" and f"localhost:{port}" in team.briefings()[1]
        else:
            assert f"localhost:{port}" in result.questions[0].text
            assert await states() == {"a": "checking", "b": "done"}
            assert (await resume("allow")).status == "completed"


@pytest.mark.slow
async def test_a_planners_turns(team, task, resume, monkeypatch):
    """It shares its limit with a run's wake-ups, and 20 would take 60 attempts at the step."""
    monkeypatch.setattr("treadle.teams.next_action.MAX_WAKEUPS", 2)
    team.steps = [step("a", check="false", review=False)]
    team.work["a"] = [say("tried")]
    team.orders["is stuck"] = call("decide", step="a", action="retry", feedback="again")
    result = await task()
    assert (result.status, result.questions[0].limit) == ("limit", "wakeups")
    assert (len(team.briefings()), len(team.requests("a"))) == (2, 2 * 3)
    team.orders["is stuck"] = call("decide", step="a", action="skip")
    assert (await resume("allow")).status == "completed"
