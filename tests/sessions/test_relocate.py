"""A workspace that moves while its run is at work, through the real command line."""

import shutil
import subprocess

import pytest

from tests.server.test_supervisor import after
from treadle.testing import bash, call, say

pytestmark = pytest.mark.slow


@pytest.fixture
def repository(agent):
    agent.write("kept.txt", "the user's\n")
    subprocess.run("git init -q; git add .; git commit -qm first", shell=True, cwd=agent.project)
    return agent.project


def move(agent):
    agent.project = agent.project.rename(agent.project.with_name("moved"))


def test_resume_and_undo_follow_a_workspace_that_was_renamed_in_mid_run(agent, model, repository):
    model.script(
        call("write", path="first.txt", content="1"),
        bash("git branch mine; git branch -qD theirs"),
        bash("touch began; " + after("go", "true")),
        call("write", path="second.txt", content="2"),
        say("done"),
    )
    subprocess.run(["git", "branch", "theirs"], cwd=repository)
    running = agent.start("go", "--mode", "auto").when(exists="began")
    move(agent)
    agent.write("go", "")
    assert (running.wait().status, running.code, repository.exists()) == ("waiting", 3, False)
    assert "resume s -C" in agent.resume().err
    assert agent.resume("-C", ".").status == "completed"
    assert (agent.read("second.txt"), repository.exists()) == ("2", False)
    undone = agent.cli("undo", "s", "--yes")
    assert undone.code == 0, undone.err
    assert not {"first.txt", "second.txt"} & {path.name for path in agent.project.iterdir()}
    assert agent.read("kept.txt") == "the user's\n"
    branches = subprocess.check_output(["git", "branch"], cwd=agent.project, text=True).split()
    assert ("theirs" in branches, "mine" in branches, repository.exists()) == (True, False, False)


def test_a_folder_that_was_made_anew_is_used_only_when_named(agent, model, repository):
    model.script(call("ask", question="Ready?"), call("write", path="a", content="1"), say("done"))
    agent.run("go", "--mode", "auto")
    agent.cli("answer", "s", "yes")
    assert "is still there" in agent.resume("-C", repository.parent).err
    shutil.rmtree(repository)
    repository.mkdir()
    assert "another folder has taken its place" in agent.resume().err
    assert agent.resume("-C", ".").status == "completed"


def test_a_command_that_empties_the_workspace_does_not_park_the_run(agent, model, repository):
    model.script(bash("find . -mindepth 1 -delete"), say("done"))
    assert agent.run("go").status == "completed"


@pytest.mark.parametrize("parked", [False, True])
def test_a_worktree_follows_its_repository(agent, model, repository, parked):
    pause = [call("ask", question="Ready?")] * parked
    model.script(*pause, bash("echo new > new.txt; git status --short"), say("done"))
    agent.run("go", "--mode", "auto", "--worktree")
    move(agent)
    if parked:
        agent.cli("answer", "s", "yes")
        assert agent.resume("-C", ".").status == "completed"
        assert "?? new.txt" in model.last_tool_result
    merged = agent.cli("merge", "s")
    assert merged.code == 0, merged.err
    assert (agent.read("new.txt"), repository.exists()) == ("new\n", False)
