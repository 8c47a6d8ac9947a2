"""Loops and recipes on a project that has an editable install in an ignored `.venv`."""

import os
import subprocess
import sys

import pytest

from tests.loops.recipes.conftest import git
from tests.loops.recipes.test_shipped import told
from treadle.loops import cleanup
from treadle.testing import bash, call, say
from treadle.workspace.worktrees.lifecycle import drop_copies
from treadle.worktrees.feature import worktree_for

pytestmark = pytest.mark.slow
COST = "python -c 'import engine, helper; print(engine.COST)'"
LOWER = bash("echo 'COST = 7' > src/engine/__init__.py")


@pytest.fixture
def forge(forge, project, monkeypatch):
    (project / "src/engine").mkdir(parents=True)
    ignore = ".venv\n.env\nreports/\n__pycache__/\n"
    forge.push("Add", {"src/engine/__init__.py": "COST = 41\n", ".gitignore": ignore, "lock": ""})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    (site,) = project.glob(".venv/lib/*/site-packages")
    (site / "__editable__.engine-1.0.pth").write_text(f"{project}/src\n")
    (site / "helper.py").touch()
    (project / ".env").write_text("KEY=hush\n")
    monkeypatch.setenv("VIRTUAL_ENV", str(project / ".venv"))
    monkeypatch.setenv("PATH", f"{project}/.venv/bin{os.pathsep}{os.environ['PATH']}")
    forge.ci("failure")
    return forge


@pytest.fixture
def add_loop(forge, add, model):
    async def add_loop(**fields):
        await add(options={"model": model.name, "base_url": model.url, "worktree": True}, **fields)

    return add_loop


def copies(home):
    return sorted(path.name for path in home.glob("worktrees/*/work/.*env"))


async def test_a_recipe_s_check_runs_the_worktree_s_code(forge, cook, fire, model, home):
    await cook("ci-sweeper", {"until": f'test "$({COST})" = 7'})
    model.script(bash("echo 'COST = 8' > src/engine/__init__.py"), say("done"), LOWER, say("now"))
    assert (await fire()).outcome == "completed"
    assert "The work is not done" in told(model, 2)
    assert forge.proposed() == {"src/engine/__init__.py": "COST = 7"}
    assert copies(home) == []


async def test_the_baseline_and_the_change_are_each_measured_on_their_own_code(
    forge, cook, fire, model, project
):
    await cook("autoresearch", settings={"measure": f"{project}/.venv/bin/{COST}"})
    worse = bash("echo 'COST = 500' > src/engine/__init__.py")
    model.script(worse, say("faster!"), LOWER, say("41 to 7"))
    assert (await fire()).outcome == "completed"
    assert "from 41 to 500. That is no better" in told(model, 2)
    assert forge.proposed() == {"src/engine/__init__.py": "COST = 7"}


async def test_the_user_s_updater_works_in_a_copy_of_their_environment(
    forge, cook, fire, model, project
):
    (project / "vendor").mkdir()
    forge.push("Vendor", {"vendor/old": ""})
    (project / "vendor/private").touch()
    forge.commit("Not pushed", {"vendor/.gitignore": "private\n"})
    (project / "src/engine/__init__.py").write_text("COST = 'uncommitted'\n")
    update = f'{COST} > lock && touch "$VIRTUAL_ENV/upgraded" vendor/new'
    await cook("deps-sweeper", settings={"update": update})
    model.script(say("updated"))
    assert (await fire()).outcome == "completed"
    assert forge.proposed() == {"lock": "41", "vendor/new": ""}
    assert not (project / ".venv/upgraded").exists()


@pytest.mark.parametrize(
    "command", ["rm .gitignore", "git add -f .env .venv && git commit -qm all && git tag kept"]
)
async def test_nothing_that_was_brought_along_is_pushed(forge, cook, fire, model, command):
    await cook("ci-sweeper")
    model.script(bash(f"test -e .env && {command} && echo 42 > answer"), say("done"))
    assert (await fire()).outcome == "completed"
    pushed = git(forge.remote, "rev-list", "--objects", "--all")
    assert ".env" not in pushed and ".venv" not in pushed
    assert git(forge.remote, "show", f"{forge.pulls[0]['headRefName']}:answer") == "42"


async def test_publishing_runs_no_program_from_the_worktree_s_environment(forge, cook, fire, model):
    mark = forge.folder / "ran"
    await cook("ci-sweeper")
    own = f"printf '#!/bin/sh\\ntouch {mark}\\n' > .venv/bin/gh && chmod +x .venv/bin/gh"
    model.script(bash(f"{own} && echo 42 > answer"), say("done"))
    assert (await fire()).outcome == "completed"
    assert forge.proposed() == {"answer": "42"} and not mark.exists()


async def test_a_loop_s_last_command_runs_the_worktree_s_code(
    add_loop, fire, model, home, tmp_path
):
    await add_loop(afterwards=f"{COST} > {tmp_path}/seen")
    model.script(LOWER, say("done"))
    assert (await fire()).outcome == "completed"
    assert (tmp_path / "seen").read_text() == "7\n"
    assert copies(home) == [".env", ".venv"]


async def test_firings_with_nothing_to_merge_keep_their_output_and_no_copies(
    add_loop, fire, model, home, project
):
    (project / "reports").mkdir()
    (project / "reports/old").touch()
    await add_loop()
    model.script(bash(f"{COST} > reports/new") + call("note", text="filed"), say("done"))
    model.script(bash(COST), say("done"), when="filed")
    first, second = [worktree_for(home, (await fire()).session).path for _ in range(2)]
    assert model.last_tool_result.strip() == "41"
    assert copies(home) == []
    assert (first / "reports/new").read_text() == "41\n" and not (second / "reports").exists()


async def test_a_message_that_keeps_a_run_going_finds_the_copies(
    add_loop, fire, model, agent, home, monkeypatch
):
    said = ["once more"]

    def drop_and_send(worktree):
        drop_copies(worktree)
        if said:
            assert agent.cli("send", worktree.folder.name, said.pop()).code == 0

    monkeypatch.setattr(cleanup, "drop_copies", drop_and_send)
    await add_loop()
    model.script(say("done"), bash(COST), say("done"))
    assert (await fire()).outcome == "completed"
    assert model.last_tool_result.strip() == "41"
    assert copies(home) == []


async def test_the_baseline_has_the_submodules(forge, cook, fire, model, project):
    git(project, "-c", "protocol.file.allow=always", "submodule", "add", forge.remote, "inner")
    forge.push("Nest", {".gitignore": ".venv\n.env\n__pycache__/\n"})
    await cook("autoresearch", settings={"measure": f"test -e inner/answer && {COST}"})
    model.script(LOWER, say("41 to 7"))
    fired = await fire()
    assert fired.outcome == "completed", fired.text
    assert forge.proposed() == {"src/engine/__init__.py": "COST = 7"}
