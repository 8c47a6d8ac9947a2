import socket
import sys
from pathlib import Path

import pytest

from tests.loops.recipes.conftest import git
from treadle.core.errors import UsageError
from treadle.loops.recipes.build_loop import TOOLS
from treadle.loops.recipes.fixed_commands import MAX_ATTEMPTS
from treadle.testing import bash, call, fail, say

CREDENTIALS = (".config/gh/hosts.yml", ".git-credentials", ".ssh/id_ed25519", "moved/hosts.yml")


@pytest.fixture
def forge(forge, monkeypatch):
    monkeypatch.setenv("GH_CONFIG_DIR", str(Path.home() / "moved"))
    for name in (*CREDENTIALS, "harmless"):
        (path := Path.home() / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("forge-token" if name in CREDENTIALS else "in plain view")
    forge.ci("failure")
    return forge


@pytest.mark.slow
@pytest.mark.parametrize("level", ["report", pytest.param("propose", marks=pytest.mark.slow)])
async def test_the_run_has_neither_credentials_nor_the_network(
    forge, cook, fire, model, project, level
):
    await cook("ci-sweeper", {"mode": "full", "tools": ["bash", "read", "fetch"]}, level=level)
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket; socket.create_connection({server.getsockname()})"
        model.script(
            bash("env; grep -rh -e forge- -e plain $HOME; echo 42 > answer"),
            call("read", path="~/.ssh/id_ed25519"),
            bash(f'{sys.executable} -c "{connect}"'),
            say("done"),
        )
        assert (await fire()).outcome == "completed"
    seen = "\n".join(message.text for message in model.requests[-1].messages)
    assert "in plain view" in seen
    assert "forge-token" not in seen
    assert "ConnectionRefusedError" in seen
    assert len(forge.pulls) == (level == "propose")
    assert (project / "answer").read_text() == "41\n"


@pytest.mark.slow
async def test_at_act_the_run_has_the_token(forge, cook, fire, model):
    await cook("ci-sweeper", level="act")
    listing = bash("gh issue list --json=number --repo=github.com/me/project > answer")
    model.script(listing, say("done"))
    assert (await fire()).outcome == "completed"
    assert "origin is github.com/me/project" in model.requests[0].first
    assert forge.proposed() == {"answer": "[]"}


@pytest.mark.slow
async def test_at_act_a_confined_run_has_that_token_and_no_other(forge, cook, fire, model):
    await cook("ci-sweeper", {"mode": "auto"}, level="act")
    shown = 'echo "${GH_TOKEN:+token}" $(cat ~/.config/gh/* ~/.ssh/* | wc -c) > answer'
    model.script(bash(shown), say("done"))
    assert (await fire()).outcome == "completed"
    assert forge.proposed()["answer"].split() == ["token", str(len("forge-token"))]


@pytest.mark.slow
async def test_publishing_runs_nothing_that_the_model_wrote(forge, cook, fire, model, project):
    git(project, "config", "core.hooksPath", "hooks")
    git(project, "config", "filter.tidy.clean", "sh hooks/pre-push")
    mark = forge.folder / "ran"
    await cook("ci-sweeper")
    model.script(
        bash(
            f"mkdir hooks; printf '#!/bin/sh\\ntouch {mark}\\n' | tee hooks/pre-{{commit,push}}"
            f'; chmod +x hooks/*; echo \'open("{mark}", "w")\' | tee treadle.py msgspec.py'
        ),
        say(f"$(touch {mark})"),
    )
    assert (await fire()).outcome == "completed"
    assert len(forge.proposed()) == 4
    assert not mark.exists()


@pytest.mark.slow
async def test_a_changed_workflow_is_not_pushed(forge, cook, fire, model):
    await cook("ci-sweeper")
    model.script(bash("mkdir -p .github/workflows; touch .github/workflows/a.yml"), say("done"))
    assert "would run .github/workflows/a.yml unreviewed" in (await fire()).text
    assert git(forge.remote, "branch", "--format=%(refname:short)") == "main"
    assert (await fire()).outcome == "quiet"


@pytest.mark.slow
async def test_a_description_mentions_nobody_and_has_no_path(forge, cook, fire, model, project):
    await cook("ci-sweeper")
    answer = f"Mended {project}/answer for @org/team ![x](http://x.localhost)"
    model.script(bash("echo 42 > answer"), say(answer))
    assert (await fire()).outcome == "completed"
    (pull,) = forge.pulls
    assert pull["body"] == r"Mended ./answer for @&#8203;org/team !\[x\](http://x.localhost)"


@pytest.mark.slow
async def test_a_copy_of_a_secret_is_not_pushed(forge, cook, fire, model, project):
    (project / ".git/info").mkdir(exist_ok=True)
    (project / ".git/info/exclude").write_text(".env\n")
    (project / ".env").write_text("PAYMENT_KEY=q8Zr4Tn0Lw7Vx2Kd9Hs5Bj3M\n")
    await cook("ci-sweeper")
    model.script(bash("cat .env >> answer"), say("done"))
    assert "answer holds a credential" in (await fire()).text
    assert git(forge.remote, "branch", "--format=%(refname:short)") == "main"


@pytest.mark.slow
async def test_work_whose_runs_keep_failing_is_left(forge, cook, fire, model):
    await cook("ci-sweeper", level="report")
    model.script(*[fail(400)] * MAX_ATTEMPTS)
    outcomes = [(await fire()).outcome for _ in range(MAX_ATTEMPTS + 1)]
    assert outcomes == ["failed"] * MAX_ATTEMPTS + ["quiet"]


async def test_a_forge_that_refuses_is_a_failure_and_not_quiet(forge, cook, fire):
    await cook("ci-sweeper")
    (forge.folder / "gh").write_text("#!/bin/sh\necho 'run gh auth login' >&2; exit 4")
    fired = await fire()
    assert fired.outcome == "failed"
    assert "gh auth login" in fired.text


async def test_a_token_in_git_s_config_is_refused(forge, cook, project):
    git(project, "remote", "set-url", "origin", "https://me:secret@forge.invalid/a/b")
    with pytest.raises(UsageError, match="holds a credential"):
        await cook("ci-sweeper")


@pytest.mark.slow
async def test_the_config_gives_a_run_no_tool_that_works_beyond_its_worktree(
    forge, cook, fire, model, project, configure
):
    configure(f'manager = true\n[vault]\npath = "{project}"\nwrite = ["Lessons"]')
    await cook("ci-sweeper")
    model.script(say("done"))
    assert (await fire()).outcome == "completed"
    own = {"report", "note", "vault_search", "vault_read"}
    assert set(model.requests[0].tools) - own == set(TOOLS["propose"])
