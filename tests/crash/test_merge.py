"""A merge with a check, a hook and a squash, killed at its boundaries and made again."""

import itertools
import os

import pytest

from tests.crash.harness import Forked, crashes
from tests.crash.test_changes import DYING
from tests.work.merges import script, subjects
from tests.workspace.support import commit, git
from treadle.testing import bash, say

pytestmark = pytest.mark.slow


def prepare(agent):
    """Unconfined in `full` mode with no sandbox in the config, both can count their runs."""
    runs = agent.project.parent / "runs"
    agent.home.mkdir(exist_ok=True)
    (agent.home / "config.toml").write_text("[sandbox]\nenabled = false\n")
    commit(agent.project, {"a": "1\n", "b": "1\n"})
    agent.run("go", "--worktree", "--until", f"echo check >> {runs}")
    commit(agent.project, {"b": "2\n"})
    script(agent.project / ".git/hooks/pre-commit", f"echo hook >> {runs}; echo 3 > a; git add a")
    runs.unlink()


def finishes(agent):
    assert agent.cli("merge", "s").code == 0
    assert subjects(agent.project) == ["Raise it", "A change", "A change"]
    assert (agent.read("a"), git(agent.project, "status", "-s")) == ("3\n", "")
    assert agent.read("../runs") == "hook\ncheck\n"
    assert git(agent.project, "branch", "--format=%(refname:short)").split() == [
        "main",
        "treadle/s",
    ]
    assert [each.name for each in agent.home.glob("worktrees/*")] == ["s"]
    topics = [event.get("topic") for event in agent.log()]
    assert topics.count("work.disposal") == 1


@pytest.fixture(autouse=True)
def work(model):
    model.script(bash("echo 2 > a"), say("Raise it"))


def test_killed_at_any_commit_or_effect_it_lands_once(model, tmp_path):
    for agent in crashes(
        model, tmp_path, lambda a: a.cli("merge", "s"), prepare=prepare, first=2, stride=9
    ):
        finishes(agent)


def test_killed_after_any_git_command_it_lands_once(model, tmp_path):
    (program := tmp_path / "dying.py").write_text(DYING)
    for fatal in itertools.count(30, 23):
        with Forked(model, tmp_path) as agent:
            prepare(agent)
            killed = agent.cli(program, fatal, "merge", "s").code == -9
            finishes(agent)
        if not killed:
            break
    assert fatal > 60


@pytest.mark.parametrize("command", ["gc", "delete s --yes"])
def test_the_trial_of_a_merge_that_nobody_finishes_is_cleared_away(model, tmp_path, command):
    with Forked(model, tmp_path) as agent:
        prepare(agent)
        script(agent.project / ".git/hooks/pre-commit", f"touch {agent.project}/began; sleep 60")
        agent.spawn("merge", "s").kill_when(exists="began")
        assert [each["id"] for each in agent.cli("sessions", "--json").json] == ["s"]
        assert "merge-trial" not in agent.cli("report").out + agent.cli("inbox").out
        assert agent.cli(*command.split()).code == 0
        assert not list(agent.home.glob("*/merge-trial*"))
        assert "merge-trial" not in git(agent.project, "branch")


@pytest.mark.parametrize("running", ["hook", "check"])
def test_stop_ends_what_a_killed_merge_left_running(model, tmp_path, running):
    with Forked(model, tmp_path) as agent:
        commit(agent.project, {"a": "1\n", "b": "1\n"})
        agent.home.mkdir(exist_ok=True)
        (agent.home / "config.toml").write_text("[sandbox]\nenabled = false\n")
        beside = agent.project.parent
        waits = f"echo $$ > {beside}/pid; touch {beside}/began; exec sleep 60"
        agent.run("go", "--worktree", "--until", f"grep 1 b || {{ {waits}; }}")
        commit(agent.project, {"b": "2\n"})
        if running == "hook":
            script(agent.project / ".git/hooks/pre-commit", waits)
        agent.spawn("merge", "s").kill_when(exists="../began")
        assert "s: its merge was stopped" in agent.cli("stop", "--all").err
        with pytest.raises(ProcessLookupError):
            os.kill(int(agent.read("../pid")), 0)
        assert not list(agent.home.glob("*/merge-trial*"))
        assert "nothing is running" in agent.cli("stop", "--all").err
