import shutil

import pytest

import treadle
from tests.pull_requests.github import GitHub, git
from treadle.jobs.sandbox.detection import Missing, detect
from treadle.testing import bash, say

CHECK = "grep -q 4 answer"


def commit(folder, subject, **files):
    for name, text in files.items():
        (folder / name).write_text(text)
    git(folder, "add", *files)
    git(folder, "commit", "-m", subject)


def hook(project, name, script):
    (path := project / ".git/hooks" / name).parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.fixture
def github(project, tmp_path):
    """The project's `origin` is me/project, and has its one commit."""
    if not shutil.which("gh"):
        pytest.skip("needs gh")
    if isinstance(found := detect(), Missing):
        pytest.skip(str(found))
    with GitHub(tmp_path / "github") as github:
        git(project, "init", "--initial-branch=main")
        commit(project, "Begin", answer="41\n", other="1\n")
        github.remote = github.host("me/project", project)
        git(project, "push", "-u", "origin", "main")
        yield github
        assert not github.faults


@pytest.fixture
def work(github, run, model, runner):
    """Has the session `s` run a command in its worktree, in the default mode."""

    async def work(command="echo 42 > answer", answer="Correct the answer", **options):
        model.script(bash(command), say(answer))
        usual = {"mode": "auto", "worktree": True, "until": CHECK, "preflight": False}
        result = await run(**usual | options)
        assert result.status == "completed", result.text
        return treadle.Session(runner._runtime, result.session)

    return work


@pytest.fixture
def elsewhere(github, tmp_path):
    """Has somebody else push a commit to a branch of the remote."""

    def push(branch, subject, **files):
        shutil.rmtree(clone := tmp_path / "elsewhere", ignore_errors=True)
        git(tmp_path, "clone", github.remote, clone)
        git(
            clone, "checkout", *(["-b"] if branch not in git(clone, "branch", "-r") else []), branch
        )
        commit(clone, subject, **files)
        git(clone, "push", "origin", branch)
        return git(clone, "rev-parse", "HEAD")

    return push
