"""What the sandbox refuses fails, and the result says why and what to do."""

from pathlib import Path

import pytest

from tests.workspace.support import commit, git, write

slow = pytest.mark.slow


async def test_a_refusal_names_the_way_out_and_another_error_gets_no_note(
    project, results, configure
):
    commit(project, {"keys/a": "precious", "script": "cat keys/a", "fixed/a": ""})
    configure('[permissions]\ndeny = ["read(keys)", "write(fixed)"]')
    outside, hidden, protected, fixed, missing = await results(
        "touch ~/outside",
        "sh script",
        "git config a.b c",
        "touch fixed/a",
        "cat absent /etc/absent",
    )
    assert f"refused a write to {Path.home()}/outside. Write in the working directory" in outside
    assert f"hides {project}/keys from commands" in hidden
    assert f"keeps {project}/.git/config from being changed" in protected
    assert all("`unsandboxed`" in each for each in (outside, protected))
    assert all("has denied that" in each and "unsandboxed" not in each for each in (hidden, fixed))
    assert "sandbox" not in missing


@slow
async def test_nothing_passes_in_the_users_checkout(way, need, project, results, home, configure):
    need("ruff")
    commit(project, {"src/a.py": "A = 1\n", ".gitignore": ".venv\n"})
    write(project, {".venv/pyvenv.cfg": "home = /usr/bin\n"})
    configure(f'[sandbox]\nwritable = ["{project}", "{project}/src", "{project.parent}"]')
    refused = [
        f"cd {project} && ruff check .",
        f"ruff check --no-cache {project}",
        f"ls {project}",
        f"cat {project}/src/a.py",
        f"touch {project}/src/b.py",
        f"cd {project} && git commit -am emptied",
    ]
    *outputs, reached = await results(
        *refused,
        f"cat {project}/.venv/pyvenv.cfg; git commit -q --allow-empty -m inside && ruff check .",
        worktree=True,
    )
    for output in outputs:
        assert "[exit status" in output
        assert f"Use this worktree's copy: {home}/worktrees/s/work]" in output
    assert reached == "home = /usr/bin\nAll checks passed!\n"
    assert git(project, "log", "--format=%s") == "A change"
    assert not git(project, "status", "--short")
