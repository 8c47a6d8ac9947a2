"""The command and the daemon are killed at each step, in real processes."""

import pytest

from tests.harness import until
from tests.pull_requests.conftest import CHECK
from tests.pull_requests.github import git
from treadle.daemon.discovery import end_daemon
from treadle.testing import bash, say

pytestmark = pytest.mark.slow


@pytest.fixture
def worked(github, agent, model):
    model.script(bash("echo 42 > answer"), say("Correct the answer"))
    flags = ("--mode", "auto", "--worktree", "--until", CHECK)
    assert agent.run("go", *flags).status == "completed"


def kill_at(github, step, start):
    """Kills what `start` returns at a request, before or after it takes effect, or in a push."""
    what, moment = step.split(" / ")
    if what == "push":
        (hold := github.remote / f"hold-{'pre' if moment == 'before' else 'post'}").touch()
        pushes = len(github.pushes())
        start().kill_when((github.remote / "held").exists)
        (github.remote / "held").unlink()
        # Git outlives its caller, so the push arrives with nobody to record it.
        hold.unlink()
        until(lambda: len(github.pushes()) > pushes or moment == "after")
    else:
        github.hold(what, after=moment == "after")
        start().kill_when(lambda: github.held)
        github.release()


@pytest.mark.parametrize(
    "steps",
    [
        ["PullRequestList / before", "push / before", "PullRequestCreate / before"],
        ["push / after", "RepositoryInfo / after", "PullRequestCreate / after", "pulls/1$ / after"],
    ],
)
def test_one_pull_request_and_one_push_whatever_is_killed(github, worked, agent, model, steps):
    for step in steps:
        kill_at(github, step, lambda: agent.spawn("pr", "s"))
    done = agent.cli("pr", "s")
    (pull,) = github.pulls
    assert (done.code, done.out, len(github.pushes())) == (0, f"{pull['url']}\n", 1)

    model.script(bash("echo 43 > answer"), say("Go one further"))
    agent.run("more", "--mode", "auto", "--until", CHECK)
    for step in (
        "push / after",
        steps[0].replace("PullRequestList", "PATCH").replace("push", "PATCH"),
    ):
        kill_at(github, step, lambda: agent.spawn("pr", "s"))
    commit = agent.cli("pr", "s", "--json").json["commit"]
    assert github.pushes() == git(github.remote, "rev-list", "--reverse", "main..treadle/s").split()
    assert github.pushes()[1:] == [commit] and len(github.pulls) == 1
    assert pull["body"].count("**Receipt**") == 1 and commit in pull["body"]


def test_a_pull_request_that_arrives_during_the_next_try_is_the_only_one(github, worked, agent):
    github.hold("PullRequestCreate", after=False)
    agent.spawn("pr", "s").kill_when(lambda: github.held)
    github.hold("PullRequestCreate", after=False)
    second = agent.spawn("pr", "s").when(lambda: github.held)
    github.release()
    assert second.wait().code == 0 and len(github.pulls) == 1


def test_a_hook_that_was_running_runs_once(github, worked, agent, project, home):
    script = "#!/bin/sh\necho ran >> other; git add other; until [ -e go ]; do sleep 0.02; done\n"
    (hook := project / ".git/hooks/pre-commit").write_text(script)
    hook.chmod(0o755)

    def trial():
        files = home.glob("worktrees/merge-trial-*/work/other")
        return next((path.parent for path in files if "ran" in path.read_text()), None)

    agent.spawn("pr", "s").kill_when(trial)
    (trial() / "go").touch()
    assert agent.cli("pr", "s").code == 0
    assert git(github.remote, "show", "treadle/s:other") == "1\nran" and len(github.pushes()) == 1


def test_each_comment_comes_once_whenever_the_daemon_is_killed(github, worked, agent, model, home):
    try:
        done = agent.cli("pr", "s", "--follow", "--max-rounds=2", "--max-cost=3", "--json").json
        assert done["loop"] == "pr-s" and "2 rounds or $3" in done["notices"][0]
    finally:
        end_daemon(home)
    assert agent.cli("loop", "edit", "pr-s", "--every", "1s").code == 0
    github.comment("writer", "Make it 43")
    github.check("tests", "failure", "expected 43")

    def daemon():
        return agent.spawn("serve", "--port", "0")

    for step in ("issues/1/comments / after", "permission / after", "signed-logs / after"):
        kill_at(github, step, daemon)
    asked = len(model.requests)
    waiting = "touch began; until [ -e go ]; do sleep 0.02; done; rm began go; echo 43 > answer"
    replies = iter([say("Lost").with_delay(60), bash(waiting)])
    model.script(lambda request: next(replies), say("Use 43"))
    daemon().kill_when(lambda: len(model.requests) > asked)
    daemon().kill_when((home / "worktrees/s/work/began").exists)
    (home / "worktrees/s/work/go").touch()
    for step in ("push / before", "PATCH / before", "check-runs / after"):
        kill_at(github, step, daemon)
    github.close(merge=True)
    kill_at(github, "pulls/1$ / after", daemon)
    daemon().when(lambda: agent.cli("loop", "list", "--json").out.strip() in ("", "[]"))

    messages = "".join(event["text"] for event in agent.log() if event["type"] == "message")
    assert messages.count("Make it 43") == messages.count("expected 43") == 1
    assert len(model.requests) == asked + 3 and len(github.pulls) == 1
    assert len(github.pushes()) == 2 and github.pushes()[-1] in github.pulls[0]["body"]
    assert agent.cli("diff", "s", "--json").json["work"]["state"] == "merged"
