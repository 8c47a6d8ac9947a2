"""A reviewer runs the project's tools, and what they write is thrown away."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.sandbox.files import contents, shell
from tests.workspace.support import commit, write
from treadle.jobs.sandbox import throwaway_writes
from treadle.testing import bash, call, say

slow = pytest.mark.slow
PYTHON = {
    "pyproject.toml": "",
    "tests/test_a.py": "def test_a(cache):\n    cache.set('a', 1)\n",
}
RUST = {
    "Cargo.toml": '[package]\nname = "a"\nedition = "2021"\n',
    "src/lib.rs": "#[test]\nfn a() {}\n",
}


async def test_writes_are_thrown_away_and_the_model_is_told(way, project, results, model):
    commit(project, {"a": "old\n", "sub/b": "old\n", "sub/odd name": ""})
    (project / "link").symlink_to("a")
    before = contents(project)
    assert await results(
        "echo new > ../link; echo new > c; rm b; ls; cat ../a",
        "ls; cat ../a; git status --short",
        mode="read-only",
        cwd=project / "sub",
    ) == ["c\nodd name\nnew\n", "b\nodd name\nold\n?? ../link\n"]
    assert contents(project) == before
    assert "thrown away" in model.requests[-1].system


@slow
@pytest.mark.parametrize("worktree", [False, True])
async def test_pytest_ruff_and_cargo_run(way, worktree, need, project, results, home):
    need("ruff", "cargo")
    commit(project, PYTHON | RUST)
    await results("true", mode="read-only", worktree=worktree)
    place = home / "worktrees/s/work" if worktree else project
    before = contents(place)
    pytest, ruff, cargo = await results("pytest -q", "ruff check", "cargo test", mode="read-only")
    assert "1 passed in" in pytest
    assert ruff == "All checks passed!\n"
    assert "1 passed" in cargo
    assert contents(place) == before


@slow
@pytest.mark.parametrize("way", ["copies"], indirect=True)
async def test_they_run_too_where_nothing_is_copied(way, need, project, results, monkeypatch):
    """As on macOS, and in a very large project."""
    need("ruff", "cargo")
    monkeypatch.setattr(throwaway_writes, "MAX_ENTRIES", 0)
    commit(project, PYTHON | RUST)
    shell(project, "cargo generate-lockfile --offline")
    pytest, ruff, cargo, refused = await results(
        "pytest -q", "ruff check", "cargo test", "touch a", mode="read-only"
    )
    assert "1 passed in" in pytest
    assert ruff == "All checks passed!\n"
    assert "1 passed" in cargo
    assert "Write in $TMPDIR instead. No command may leave" in refused


@slow
async def test_a_denied_file_stays_hidden(way, project, results, configure):
    write(project, {".env": "precious", "conf/.env": "precious", "conf/open": "plain"})
    configure('[permissions]\ndeny = ["read(.env)"]')
    (output,) = await results("grep -Rs -e precious -e plain . /run/originals", mode="read-only")
    assert "conf/open:plain" in output
    assert "precious" not in output


@slow
async def test_a_set_up_really_writes_the_worktree_and_its_environment(
    way, project, results, configure, home, monkeypatch
):
    commit(project, {".gitignore": "made\n", "pyproject.toml": ""})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv := Path.home() / "venv"])
    (next(venv.glob("lib/*/site-packages")) / "project.pth").write_text(f"{project}\n")
    monkeypatch.setenv("VIRTUAL_ENV", str(venv))
    configure('[workspace]\nsetup = "touch made $VIRTUAL_ENV/made"')
    await results("touch made-later $VIRTUAL_ENV/made-later", mode="read-only", worktree=True)
    made = [path.relative_to(home / "worktrees/s") for path in home.glob("worktrees/s/**/made*")]
    assert sorted((path.parts[0], path.name) for path in made) == [
        ("env", "made"),
        ("work", "made"),
    ]
    assert not (venv / "made").exists()


@slow
async def test_a_reviewer_in_its_parents_worktree_tests_the_parents_work(way, project, run, model):
    commit(project, PYTHON)
    model.script(bash("pytest -q; touch stray"), say("fine"), when="Review it")
    model.script(
        call("write", path="tests/test_b.py", content="def test_b(): pass\n"),
        call("agent", task="Review it", read_only=True),
        bash("ls -A"),
        say("done"),
    )
    assert (await run(mode="auto", worktree=True)).status == "completed"
    assert any("2 passed in" in text for each in model.requests for text in each.tool_results)
    assert model.last_tool_result.split() == [".git", "pyproject.toml", "tests"]
