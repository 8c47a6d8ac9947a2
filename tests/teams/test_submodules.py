"""What a step or a run does to a submodule is checked, merged and kept."""

import pytest

from tests.teams.scene import step
from tests.workspace.support import commit, git, picture
from treadle.testing import bash, call, say

LOCAL = ("-c", "protocol.file.allow=always")


def repository(folder, files):
    folder.mkdir()
    commit(folder, files)
    return folder


@pytest.fixture
def lib(project, tmp_path):
    """It is checked out one commit behind its remote, and has a submodule of its own."""
    lib = repository(tmp_path / "lib", {"v": "good", ".gitignore": "made\n"})
    git(lib, *LOCAL, "submodule", "add", "-q", repository(tmp_path / "deep", {"d": "1"}), "deep")
    git(lib, "commit", "-qm", "Add a submodule")
    commit(lib, {"v": "bad"})
    commit(project, {"top": ""})
    git(project, *LOCAL, "submodule", "add", "-q", lib, "lib")
    git(project / "lib", "checkout", "-q", "HEAD^")
    git(project, "commit", "-qam", "Add a submodule")
    git(project, *LOCAL, "submodule", "update", "--init", "--recursive")
    return lib


def commits(name):
    return f"(echo {name} > {name}; git add -A; git commit -qm {name})"


@pytest.mark.parametrize(("word", "status"), [("good", "failed"), ("bad", "completed")])
@pytest.mark.slow
async def test_the_final_check_sees_a_bump(word, status, team, task, project, lib):
    new = git(lib, "rev-parse", "HEAD")
    team.steps, team.work = [step("b")], {"b": [bash(f"git -C lib checkout -q {new}")]}
    assert (await task(mode="auto", until=f"grep {word} lib/v")).status == status
    assert git(project, "rev-parse", "treadle/s:lib") == new


@pytest.mark.slow
async def test_commits_in_submodules_reach_the_next_step_and_the_user(
    team, task, project, lib, agent
):
    team.steps = [step("b"), step("c", "b", check="test -e lib/deep/b")]
    both = f"cd lib/deep; {commits('b')}; cd ..; {commits('b')}; touch made"
    team.work = {"b": [bash("touch lib/b"), bash(both)]}
    result = await task(mode="auto", until="cat lib/b lib/deep/b lib/made")
    assert result.status == "completed", result.text
    assert any("commit the changes inside it" in each.last for each in team.requests("b"))

    # The check also needs an ignored file, which no merge brings.
    refused = agent.cli("merge", "s")
    assert refused.code == 1 and "lib/made" in refused.err and "not committed" not in refused.err
    (project / "lib/made").touch()
    assert agent.cli("merge", "s", "--json").json["left"] == []
    assert agent.cli("gc", "--older-than", "0s").code == 0
    git(project / "lib", "gc", "-q", "--prune=now")
    git(project, "submodule", "update", "--recursive", "--no-fetch")
    assert (project / "lib/b").read_text() == (project / "lib/deep/b").read_text() == "b\n"


@pytest.mark.slow
async def test_of_two_steps_that_commit_in_a_submodule_neither_is_undone(team, task, lib):
    merges = "git -C lib merge --no-edit $(git rev-parse treadle/s:lib)"
    # Both begin from the same commit, and whichever is merged second has the conflict.
    team.steps = [step("b"), step("c")]
    team.work = {
        name: [bash(f"cd lib; {commits(name)}"), bash("true"), bash(merges)] for name in "bc"
    }
    result = await task(mode="auto", until="cat lib/b lib/c")
    assert result.status == "completed", result.text
    asked = [*team.requests("b"), *team.requests("c")]
    assert any("that another step moved it to" in each.last for each in asked)


@pytest.mark.slow
async def test_a_step_adds_one_submodule_and_drops_another(team, task, lib, tmp_path):
    adds = f"git {' '.join(LOCAL)} submodule add -q {tmp_path}/deep new"
    team.steps, team.work = [step("b")], {"b": [bash(f"{adds}; git rm -q lib")]}
    result = await task(until="git -C new fsck && cat new/d && test ! -e lib/v")
    assert result.status == "completed", result.text


@pytest.mark.slow
def test_a_merge_with_no_place_for_a_submodules_commit_changes_nothing(project, lib, agent, model):
    model.script(bash(f"touch n; cd lib; {commits('b')}"), say("done"))
    assert agent.run("go", "--mode", "auto", "--worktree").status == "completed"
    git(project, "submodule", "deinit", "-q", "lib")
    before = picture(project), git(project, "rev-parse", "HEAD")
    refused = agent.cli("merge", "s")
    assert refused.code == 1
    assert "submodules that your checkout lacks:\n    lib" in refused.err
    assert (picture(project), git(project, "rev-parse", "HEAD")) == before

    git(project, *LOCAL, "submodule", "update", "--init")
    assert agent.cli("merge", "s").code == 0
    git(project, "submodule", "update", "--no-fetch")
    assert (project / "lib/b").read_text() == "b\n"


@pytest.mark.slow
def test_a_parent_keeps_the_submodule_commit_of_a_merged_child(project, lib, agent, model):
    child = call("agent", task="work", worktree=True)
    first = {"go": child, "work": bash(f"cd lib; {commits('b')}")}
    model.respond(lambda request: say("done") if request.step else first[request.first])
    assert agent.run("go", "--mode", "auto", "--worktree").status == "completed"
    assert agent.cli("merge", "s~c1").code == agent.cli("merge", "s").code == 0
    git(project, "submodule", "update", "--no-fetch")
    assert (project / "lib/b").read_text() == "b\n"
