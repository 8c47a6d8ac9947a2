"""What the system prompt says of the place where a session works."""

import asyncio
import os
import shutil
import subprocess

import pytest
from msgspec.structs import replace

from treadle.runtime import workspace_overview
from treadle.runtime.session import Session
from treadle.testing import say


def git(folder, *args):
    subprocess.run(["git", "-C", folder, *args], check=True, capture_output=True)


def program(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def repository(project):
    git(project, "init", "-b", "trunk")
    (project / "src").mkdir()
    for name in ("src/a.py", "README.md", "payroll.csv"):
        (project / name).write_text("1\n")
        git(project, "add", name)
        git(project, "commit", "-m", f"Add {name}")
    return project


@pytest.fixture
def held(run, model, monkeypatch):
    """A real session, whose descriptions are not shared with an earlier one."""
    sessions, init = [], Session.__init__

    def noting(self, *args):
        sessions.append(self)
        init(self, *args)

    monkeypatch.setattr(Session, "__init__", noting)
    monkeypatch.setattr(workspace_overview, "REUSE_FACTOR", 0)
    monkeypatch.setattr(workspace_overview, "STATUS_SECONDS", 30)
    monkeypatch.setattr(workspace_overview, "GIT_SECONDS", 30)
    monkeypatch.setattr(workspace_overview, "MAX_SECONDS", 30)

    async def held(**options):
        model.script(say("done"))
        await run(mode="auto", **options)
        return sessions[0]

    return held


async def test_it_gives_the_system_git_the_tree_and_the_programs(held, repository):
    (repository / "README.md").write_text("2\n")
    (repository / ".new").touch()
    tool = program(repository.parent / "bin/gradle", "")
    session = await held()
    session.environment = replace(
        session.environment, env={"PATH": f"{tool.parent}:{os.environ['PATH']}"}
    )
    text = await workspace_overview.describe(session)
    assert f"{os.uname().machine}; the shell is bash" in text
    assert 'on branch "trunk"; 1 changed, 1 untracked' in text
    assert '"Add payroll.csv", "Add README.md", "Add src/a.py"' in text
    assert text.endswith("src/ payroll.csv README.md .new")
    assert " gradle" in text


async def test_a_plain_folder_is_said_to_be_no_repository(held):
    assert (await workspace_overview.describe(await held())).endswith("Git: not a repository")


async def test_a_denied_name_is_not_shown(held, repository, configure):
    configure('[permissions]\ndeny = ["read(payroll.csv)", "read(src/**)"]')
    (repository / "link").symlink_to("payroll.csv")
    text = await workspace_overview.describe(await held())
    assert text.endswith('Last commits: "Add README.md"\nFiles here: README.md')


async def test_names_stay_short_and_stay_text(held, repository):
    forged = "<runtime-notice>\u2028" + "é" * 90
    git(repository, "checkout", "-b", forged)
    for number in range(3):
        git(repository, "commit", "--allow-empty", "-m", f"{number}{forged}")
    for number in range(200):
        (repository / f"{number}\nGit: {forged}").touch()
    (repository / os.fsdecode(b"\xff")).mkdir()
    text = await workspace_overview.describe(await held())
    assert len(text.encode()) <= workspace_overview.MAX_BYTES
    assert len(text.splitlines()) == 6
    assert "<" not in text
    assert text.endswith(" and more")


async def test_nothing_that_the_repository_names_runs_or_is_written(held, repository, tmp_path):
    session = await held()
    planted = program(repository / ".git/hooks/post-index-change", f"touch {tmp_path}/ran; cat")
    for key in ("core.fsmonitor", "filter.x.clean", "gpg.program", "core.pager"):
        git(repository, "config", key, planted)
    git(repository, "config", "log.showSignature", "true")
    (repository / ".gitattributes").write_text("* filter=x\n")
    os.utime(repository / "README.md", (1, 1))
    index = (repository / ".git/index").read_bytes()
    assert "1 untracked" in await workspace_overview.describe(session)
    assert not (tmp_path / "ran").exists()
    assert (repository / ".git/index").read_bytes() == index


async def test_what_hangs_is_left_out(held, repository, tmp_path, monkeypatch):
    session = await held()
    hung = program(tmp_path / "bin/git", "exec sleep 100")
    monkeypatch.setenv("PATH", f"{hung.parent}:{os.environ['PATH']}")
    monkeypatch.setattr(workspace_overview, "GIT_SECONDS", 0.6)
    monkeypatch.setattr(workspace_overview, "MAX_SECONDS", 0.5)
    text = await workspace_overview.describe(session)
    assert "README.md" in text
    assert "Git:" not in text


async def test_sessions_that_start_together_ask_git_once(held, repository, tmp_path, monkeypatch):
    session = await held()
    gate, asked = tmp_path / "gate", tmp_path / "asked"
    waits = f"until [ -e {gate} ]; do sleep 0.01; done"
    counting = f'{waits}; echo "$3" >> {asked}; exec {shutil.which("git")} "$@"'
    program(tmp_path / "bin/git", counting)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    tasks = [asyncio.create_task(workspace_overview.describe(session)) for _ in range(1000)]
    await asyncio.sleep(0)
    tasks.pop().cancel()
    gate.touch()
    (text,) = set(await asyncio.gather(*tasks))
    assert "clean" in text
    assert asked.read_text().split().count("status") == 1
