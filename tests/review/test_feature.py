"""A review as a session: its findings, its commands, and its copy through every kind of ending."""

import os
import sys

import pytest

from tests.harness import until
from tests.review.support import BROKEN, finding, need_sandbox, submit, traces
from tests.workspace.support import commit, git, write
from treadle import UsageError
from treadle.daemon.discovery import end_daemon
from treadle.testing import bash, call, fail, say
from treadle.util.files import remove_trees


@pytest.fixture(autouse=True)
def change(repo):
    write(repo, {"calc.py": BROKEN})


def command(agent, *flags):
    model = agent.model
    return agent.spawn("review", "--model", model.name, "--base-url", model.url, *flags)


async def test_a_finding_has_to_point_at_a_real_line(repo, review, model):
    commit(repo, {"gone.py": "a\nb\nc", "lib/caller.py": "add\n"})
    (repo / "gone.py").unlink()
    wrong = [finding(line=3), finding("nowhere.py"), finding("../x"), finding("lib"), finding(".")]
    right = [finding("gone.py", 3, "low"), finding("./lib/caller.py", 1), finding(), finding()]
    model.script(submit(finding(severity="awful")), submit(*wrong), submit(*right))
    found = await review()
    severity, places = model.requests[-1].tool_results
    assert "severity" in severity
    assert "calc.py ends at line 2" in places
    assert places.count("is no file") == 4
    assert [each.file for each in found.findings] == ["calc.py", "lib/caller.py", "gone.py"]


@pytest.mark.slow
async def test_prose_is_never_taken_for_a_clean_review(review, model):
    model.script(say("Fine."), say("Fine."), say("It looks wrong."))
    found = await review()
    assert (found.status, found.text[-15:]) == ("failed", "It looks wrong.")


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "full"])
async def test_tests_run_and_build_in_the_copy_alone(repo, review, model, configure, mode):
    need_sandbox()
    configure(f'until = "false"\nworktree = true\n[sandbox]\nwritable = ["{repo.parent}"]')
    write(repo, {"test_calc.py": "import calc\ndef test_add():\n    assert calc.add(1, 1) == 2\n"})
    before = traces(repo)
    model.script(
        bash("mkdir build && echo made > build/out"),
        bash(f"cat build/out; {sys.executable} -m pytest -q"),
        bash(f"touch {repo}/x {repo}/../x; git branch mine; git commit -qam mine"),
        bash(f"touch {repo}/x", unsandboxed=True),
        submit(finding()),
    )
    assert (await review(mode=mode)).status == "completed"
    tested = model.requests[-1].tool_results[1]
    assert tested.startswith("made\n")
    assert "assert 0 == 2" in tested
    assert traces(repo) == before
    assert not (repo.parent / "x").exists()


@pytest.mark.slow
async def test_it_runs_where_it_was_started_after_the_set_up(repo, review, model, configure):
    need_sandbox()
    configure('[workspace]\nsetup = "echo ready > made"')
    write(repo, {"web/app.js": "one\n"})
    model.script(bash("cat ../made app.js"), submit(finding("app.js", 1)))
    found = await review(cwd=repo / "web")
    assert model.last_tool_result.split() == ["ready", "one"]
    assert found.findings[0].file == "web/app.js"


@pytest.mark.slow
async def test_a_parked_review_leaves_nothing_and_goes_on_with_its_tree(repo, review, model, home):
    before = traces(repo)
    model.script(call("ls"), call("read", path="calc.py"), submit(finding()))
    parked = await review(max_steps=1)
    assert (parked.status, traces(repo)) == ("limit", before)
    assert os.listdir(home / "worktrees") == []
    write(repo, {"calc.py": "edited since\n"})
    assert (await review(parked.session, max_steps=9)).findings
    assert model.last_tool_result == BROKEN


@pytest.mark.slow
async def test_a_failed_or_stopped_review_leaves_nothing(repo, review, model, runner, home):
    before = traces(repo)
    model.script(fail(400), call("ls"))
    assert (await review()).status == "failed"
    await runner.session((await review(max_steps=1)).session).stop()
    assert (traces(repo), os.listdir(home / "worktrees")) == (before, [])


@pytest.mark.slow
@pytest.mark.parametrize("cut_at", [1, 2])
async def test_a_removal_that_was_cut_off_is_finished(
    repo, review, model, home, monkeypatch, cut_at
):
    before, calls = traces(repo), []

    def remove(path):
        if calls or (path / "calc.py").exists():
            calls.append(path)
        if len(calls) == cut_at:
            raise OSError("cut off")
        remove_trees(path)

    monkeypatch.setattr("treadle.review.copies.remove_trees", remove)
    model.script(submit())
    assert (await review()).status == "completed"
    assert len(calls) > cut_at
    assert (traces(repo), os.listdir(home / "worktrees")) == (before, [])


@pytest.mark.slow
async def test_a_later_run_and_a_fork_see_the_same_tree(repo, review, run, model, runner):
    look = call("read", path="calc.py")
    model.script(submit(finding()), look, bash("touch x"), say("Since."), look, say("Yes."))
    await review(session="r")
    git(repo, "checkout", "-q", ".")
    before = traces(repo)
    assert (await run("Why?", session="r", mode="full")).text == "Since."
    seen, refused = model.requests[-1].tool_results[-2:]
    assert (seen, "a review changes nothing" in refused) == (BROKEN, True)
    assert traces(repo) == before
    assert (await review("r")).findings
    await runner.session("r").fork(id="f")
    await run("Sure?", session="f", mode="auto")
    assert model.last_tool_result == BROKEN
    write(repo, {"calc.py": BROKEN})
    with pytest.raises(UsageError, match="already a session r"):
        await review(session="r")


@pytest.mark.slow
def test_the_exit_code_says_whether_a_finding_is_grave_enough(agent):
    agent.model.script(submit(finding(severity="medium", text="Odd.\n\x1b[2JMore.")))
    done = command(agent, "--session", "r").wait()
    assert (done.code, done.out.split("\n")[2]) == (0, "calc.py:2: medium: Odd.")
    assert "\x1b" not in done.out
    again = agent.cli("review", "r", "--fail-on", "medium", "--json")
    assert again.code == 5
    assert again.result.findings[0]["line"] == 2
    assert agent.cli("review", "--base", "nowhere").code == 2


@pytest.mark.slow
def test_a_killed_review_is_carried_on(agent, repo, home):
    need_sandbox()
    before = traces(repo)
    slow = bash("touch began; until [ -e go ]; do sleep 0.02; done; echo ran >> log; cat log")
    agent.model.script(slow, submit(finding()))
    copy = home / "worktrees/r/work"
    command(agent, "--session", "r").kill_when((copy / "began").exists)
    (copy / "go").touch()
    assert agent.cli("review", "r").code == 5
    assert agent.model.last_tool_result.split() == ["ran"]
    assert agent.model.requests[-1].text.count("+    return a - b") == 1
    assert (traces(repo), os.listdir(home / "worktrees")) == (before, [])


@pytest.mark.slow
def test_a_detached_review_is_finished_by_the_daemon(agent, repo, home, request):
    request.addfinalizer(lambda: end_daemon(home))
    before = traces(repo)
    agent.model.script(submit(finding()).with_delay(1))
    assert command(agent, "--session", "r", "--detach").wait().code == 0
    until(lambda: agent.cli("sessions", "--json").json[0]["status"] == "completed")
    assert agent.cli("review", "r").code == 5
    assert traces(repo) == before
    assert "next: treadle review r" in agent.cli("report").out
    assert agent.cli("delete", "r", "--yes").code == 0
