import pytest

from tests.pull_requests.github import HOST, git

pytestmark = pytest.mark.slow


async def test_a_repository_that_was_renamed_gets_its_receipts(github, work):
    github.moved.add("me/project")
    session = await work()
    await session.pull_request()
    await work("echo 43 > answer")
    assert (await session.pull_request()).commit in github.pulls[0]["body"]


async def test_gh_repo_names_the_repository_of_a_plain_path(
    github, work, project, runtime, monkeypatch
):
    git(project, "remote", "set-url", "origin", github.remote)
    monkeypatch.setattr(runtime, "env", {**runtime.env, "GH_REPO": f"{HOST}/me/project"})
    assert (await (await work()).pull_request()).url == github.pulls[0]["url"]


async def test_pushes_that_git_sends_to_a_fork_are_found_there(github, work, project, tmp_path):
    github.host("fork/project", project, "unused")
    git(project, "remote", "remove", "unused")
    git(project, "config", f"url.git@{HOST}:fork/.pushInsteadOf", f"https://{HOST}/me/")
    (ssh := tmp_path / "ssh").write_text(f'#!/bin/sh\ncd {github.folder} && eval "$2"\n')
    ssh.chmod(0o755)
    git(project, "config", "core.sshCommand", ssh)
    git(project, "config", "ssh.variant", "simple")
    session = await work()
    done = await session.pull_request()
    assert github.pushes(name="fork/project") == [done.commit]
    assert github.pulls[0]["head_repository"] == "fork/project"
