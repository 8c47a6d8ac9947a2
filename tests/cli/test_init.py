"""`treadle init` proposes from a project's files, and writes only what it has tried."""

import socket
import tomllib

import pytest

from tests.workspace.support import commit, git, write
from treadle.onboarding.proposal import SetupProposal, propose
from treadle.testing import say

NODE = '{"scripts": {"test": "node --test"}, "devDependencies": {"a": "1"}}'
INDEX = '[[tool.uv.index]]\nurl = "https://me:secret@Index.Example.org/simple"\n'
PROPOSALS = [
    ({"Makefile": "test-all:\ntest := 1\ncheck: build\n"}, SetupProposal("make check")),
    ({"Makefile": "all:\ntest lint: all\n", "go.mod": ""}, SetupProposal("make test")),
    ({"package.json": NODE, "package-lock.json": ""}, SetupProposal("npm run test", "npm ci")),
    (
        {"package.json": NODE, "pnpm-lock.yaml": "", "node_modules/a": ""},
        SetupProposal("pnpm run test"),
    ),
    ({"package.json": '{"scripts": {"test": "echo no test specified"}}'}, SetupProposal()),
    ({"package.json": "[]", "Cargo.toml": ""}, SetupProposal("cargo test")),
    (
        {"pyproject.toml": INDEX, "uv.lock": "", "tests/a.py": ""},
        SetupProposal("uv run pytest -q", "", ("index.example.org",)),
    ),
    (
        {"setup.py": "", "venv/pyvenv.cfg": "", "test_a.py": ""},
        SetupProposal("venv/bin/python -m pytest -q"),
    ),
    (
        {"go.mod": "", "compose.yaml": 'ports:\n  - "127.0.0.1:5433:5432"\n  - 6379:6379\n'},
        SetupProposal("go test ./...", "", ("localhost:5433", "localhost:6379")),
    ),
]


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
@pytest.mark.parametrize(("files", "proposal"), PROPOSALS)
def test_the_files_suggest(files, proposal, saved, project):
    write(project, {name: saved(text) for name, text in files.items()})
    assert propose(project) == proposal


def config_of(project):
    return tomllib.loads((project / ".treadle/config.toml").read_text())


@pytest.mark.slow
def test_what_it_writes_holds_for_the_next_run(agent, model, project, home):
    commit(project, {"Makefile": "test:\n\ttest -e made\n"})
    done = agent.cli("init", "--setup", "touch made", "--yes", "--json")
    assert (done.code, done.json["outcome"], done.json["trusted"]) == (0, "passed", True)
    assert config_of(project) == {"until": "make test", "workspace": {"setup": "touch made"}}
    assert git(project, "status", "--porcelain") == "?? .treadle/"
    assert git(project, "branch") == "* main" and not list(home.glob("worktrees/*"))
    assert agent.cli("sessions", "--json").json == [] and not model.requests

    model.script(say("done"))
    assert agent.run("go", "--mode", "auto", "--worktree").status == "completed"
    assert any(event.get("topic") == "goal.passed" for event in agent.log())


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--until", "true"], "--yes writes it"),
        (["--until", "no-such-program", "--yes"], "cannot run"),
        (["--until", "true", "--setup", "echo broken; false", "--yes"], "broken"),
        (["--yes"], "found no way to test"),
    ],
)
@pytest.mark.slow
def test_nothing_is_written_unasked_or_unproved(flags, said, agent, project):
    commit(project, {"a": ""})
    done = agent.cli("init", *flags)
    assert done.code != 0 and said in done.err
    assert not (project / ".treadle").exists()


@pytest.mark.slow
def test_it_keeps_the_rest_of_a_config_and_does_not_trust_it(agent, project):
    commit(project, {".treadle/config.toml": '# Ours.\nmode = "full"\n[sandbox]\nnetwork = true\n'})
    done = agent.cli("init", "--until", "false", "--host", "example.org", "--yes", "--json")
    assert (done.json["outcome"], done.json["trusted"]) == ("failed", False)
    sandbox = {"network": True, "hosts": ["example.org"]}
    assert config_of(project) == {"mode": "full", "until": "false", "sandbox": sandbox}
    assert agent.read(".treadle/config.toml").startswith("# Ours.")


@pytest.mark.slow
def test_a_part_of_a_repository_is_checked_from_the_top(agent, project):
    commit(project, {"a part/Makefile": "test:\n\ttrue\n"})
    assert agent.cli("init", "a part", "--yes", "--json").json["outcome"] == "passed"
    assert config_of(project) == {"until": "cd 'a part' && make test"}


@pytest.mark.slow
def test_a_database_that_the_check_needs_is_found(agent, project):
    with socket.create_server(("127.0.0.1", 0)) as database:
        port = database.getsockname()[1]
        check = f"import socket\nsocket.create_connection(('localhost', {port}))\n"
        commit(project, {"check.py": check})
        done = agent.cli("init", "--until", "python check.py", "--yes", "--json")
    assert done.json["outcome"] == "passed"
    assert config_of(project)["sandbox"] == {"hosts": [f"localhost:{port}"]}


@pytest.mark.parametrize("tool", ["uv", "poetry"])
def test_a_lock_file_gives_way_to_the_environment_if_its_tool_is_missing(
    tool, project, monkeypatch
):
    files = ("pyproject.toml", f"{tool}.lock", ".venv/pyvenv.cfg", "test_a.py", f"bin/{tool}")
    write(project, dict.fromkeys(files, ""))
    monkeypatch.setenv("PATH", str(project / "bin"))
    assert propose(project).check == ".venv/bin/python -m pytest -q"
    (project / "bin" / tool).chmod(0o755)
    assert propose(project).check == f"{tool} run pytest -q"
