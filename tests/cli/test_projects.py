"""`trust`, `skills`, `config` and `doctor`."""

import json

import pytest
from click.testing import CliRunner

from tests.settings.support import commit_all, put, skill
from treadle.cli import config
from treadle.cli.main import treadle
from treadle.core.errors import UsageError
from treadle.testing import say


@pytest.fixture
def cli(project, monkeypatch):
    monkeypatch.chdir(project)
    return lambda *arguments, input=None: CliRunner().invoke(
        treadle, [*map(str, arguments)], input, catch_exceptions=False
    )


def mode(cli):
    return json.loads(cli("config", "--json").stdout)["mode"]["value"]


def test_trust_shows_enables_and_revokes(cli, project):
    assert "nothing that needs trust" in cli("trust").stdout
    put(project / ".treadle/config.toml", 'mode = "ask"\n[mcp.a]\nenv = {PATH = "\\u001b[2K."}')
    shown = cli("trust", "--show").stdout
    assert 'mode = "ask"' in shown and 'mcp.a.env.PATH = "\\u001b[2K."' in shown
    assert "Left out: mode, mcp." in cli("config").stderr
    assert mode(cli) == "auto"
    cli("trust", project)
    assert mode(cli) == "ask"
    put(project / ".treadle/lint.sh", "")
    assert mode(cli) == "auto"
    assert ".treadle/lint.sh  (new)" in cli("trust").stdout
    put(project / ".treadle/lint.sh", "true")
    assert ".treadle/lint.sh  (changed)" in cli("trust").stdout
    assert json.loads(cli("trust", "--show", "--json").stdout)["trusted"] is True
    cli("trust", "--revoke")
    assert mode(cli) == "auto"


def test_at_a_terminal_trust_asks_first(cli, project, monkeypatch):
    monkeypatch.setattr(config, "at_terminal", lambda: True)
    put(project / ".treadle/config.toml", 'mode = "ask"')
    assert (cli("trust", input="\n").exit_code, mode(cli)) == (1, "auto")
    assert (cli("trust", input="y\n").exit_code, mode(cli)) == (0, "ask")


def test_a_skill_is_installed_listed_replaced_and_removed(cli, home, tmp_path):
    source = tmp_path / "source"
    for name in ("pdf", "csv"):
        skill(source / "skills", name)
    (source / "skills/pdf/key").symlink_to(put(tmp_path / "id_rsa", "secret"))
    commit_all(source)
    with pytest.raises(UsageError, match="Name one: csv, pdf"):
        cli("skills", "add", source.as_uri())
    cli("skills", "add", source.as_uri(), "pdf")
    assert [row["name"] for row in json.loads(cli("skills", "list", "--json").stdout)] == ["pdf"]
    assert not (home / "skills/pdf/key").is_symlink()
    with pytest.raises(UsageError, match="already installed"):
        cli("skills", "add", source, "pdf")
    put(home / "skills/pdf/stale", "")
    cli("skills", "add", source, "pdf", "--force")
    assert not (home / "skills/pdf/stale").exists()
    with pytest.raises(UsageError, match="no skill"):
        cli("skills", "remove", "..")
    cli("skills", "remove", "PDF")
    assert [*(home / "skills").iterdir()] == []


def test_a_repository_that_is_one_skill_arrives_without_its_history(cli, home, tmp_path):
    commit_all(put(tmp_path / "notes/SKILL.md", "---\ndescription: Notes.\n---\n").parent)
    cli("skills", "add", tmp_path / "notes")
    assert [path.name for path in (home / "skills/notes").iterdir()] == ["SKILL.md"]


def test_a_failed_install_leaves_nothing(cli, home, tmp_path):
    commit_all(put(tmp_path / "x/SKILL.md", "---\nname: ../out\ndescription: x\n---\n").parent)
    for url, said in [(tmp_path / "x", "cannot name a skill"), (tmp_path / "no", "not clone")]:
        with pytest.raises(UsageError, match=said):
            cli("skills", "add", url)
    assert [path.name for path in home.rglob("*")] == ["skills"]


@pytest.mark.slow
def test_doctor_and_a_run_name_what_is_left_out(agent, model):
    agent.write(".treadle/config.toml", 'think = "high"')
    agent.write(".agents/skills/bad/SKILL.md", "No front matter")
    findings = {each["check"]: each for each in agent.cli("doctor", "--json").json}
    assert findings["config"]["status"] == findings["project"]["status"] == "warning"
    model.script(say("done"))
    told = (event for event in agent.run("go").events if event["type"] in ("notice", "noted"))
    said = [event["text"] for event in told if event["text"]]
    assert len(said) == 2 and "Left out: think." in said[0] and "bad/SKILL.md" in said[1]
