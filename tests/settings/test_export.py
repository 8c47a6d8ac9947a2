import json
import tomllib

import pytest
from click.testing import CliRunner

from tests.settings.support import SAVED, put, role
from treadle.cli.main import treadle
from treadle.core.errors import UsageError
from treadle.settings import config, export

OWN = """# Mine.
Max-Steps = 5  # few

[Permissions]
deny = [
    "read(.env)",  # keys
]
"""
THEIRS = 'max_steps = 7\nthink = "low"\n[permissions]\ndeny = ["fetch"]\n[queue]\ntasks = 2\n'


def test_an_export_holds_no_secret(home, configure):
    configure("""think = "low"  # SECRET
base_url = "https://me:SECRET@example.invalid/v1"
hooks = [{ on = "run_end", command = "notify SECRET" }]
notify.url = "https://example.invalid/SECRET"
search = { service = "searxng", url = "https://example.invalid/?key=SECRET" }
mcp.a = { command = "a", args = ["--token", "SECRET"] }
acp.b = { command = "b", env = { K = "SECRET" } }
providers.c = { key_env = "C_KEY", key_command = "echo SECRET", headers = { K = "SECRET" } }
""")
    text, left_out = export.export_config(home)
    assert tomllib.loads(text) == {"think": "low", "providers": {"c": {"key_env": "C_KEY"}}}
    assert "SECRET" not in text
    assert {"mcp", "base_url", "providers.c.headers.K"} < set(left_out)


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_an_import_keeps_comments_and_denials_and_a_backup(home, project, saved):
    put(home / "config.toml", saved(OWN))
    source = put(project / "theirs.toml", saved(THEIRS))
    wanted = export.plan_import(home, source)
    assert wanted.changes["max_steps"] == (5, 7)
    assert export.apply_import(wanted).read_bytes() == saved(OWN)
    text, loaded = wanted.path.read_text(), config.load(home, project)
    assert all(kept in text for kept in ("# Mine.", "Max-Steps = 7  # few", "# keys"))
    assert loaded.options == {"max_steps": 7, "think": "low"}
    assert loaded.permissions.deny == ("read(.env)", "fetch")
    assert not export.plan_import(home, source).changes


def test_an_imported_server_replaces_the_whole_of_one(home, project, configure):
    configure('[mcp.a]\nurl = "https://one.invalid"\nheaders = { K = "SECRET" }\n')
    wanted = export.plan_import(home, put(project / "f", 'mcp.a.url = "https://two.invalid"'))
    assert wanted.changes["mcp.a.headers.K"] == ("(hidden)", None)
    assert "SECRET" not in wanted.text


def test_a_faulty_file_is_refused(home, project):
    with pytest.raises(UsageError, match="begin with /"):
        export.plan_import(home, put(project / "f", 'vault.path = "notes"'))


def test_the_commands_ask_first_and_name_each_source(home, project, monkeypatch):
    monkeypatch.chdir(project)
    put(project / "f", THEIRS)
    own = role(home / "agents", "worker", "think: low\nmax_steps: 9")
    theirs = role(project / ".treadle/agents", "worker", "max_steps: 3")
    shown = CliRunner().invoke(treadle, ["config", "import", "f"])
    assert (shown.exit_code, "max_steps: (unset) → 7" in shown.output) == (1, True)
    assert not (home / "config.toml").exists()
    assert CliRunner().invoke(treadle, ["config", "import", "f", "--yes"]).exit_code == 0
    assert tomllib.loads(CliRunner().invoke(treadle, ["config", "export"]).stdout) == tomllib.loads(
        THEIRS
    )
    values = json.loads(CliRunner().invoke(treadle, ["config", "--json"]).stdout)
    assert values["roles.worker.think"] == {"value": "low", "source": str(own)}
    assert values["roles.worker.max_steps"] == {"value": 3, "source": str(theirs)}
