"""Registry tokens stay out of the sandbox until the user allows them."""

import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.goals.support import write
from tests.network.conftest import answered, start
from tests.network.test_indexes import needs
from treadle.jobs.sandbox import detection
from treadle.sandbox import availability
from treadle.testing import bash, say

pytestmark = pytest.mark.slow
FILES = {
    ".npmrc": "fund=false\n//a.test/:_authToken=hunter2\n//b.test/:_authToken=${PACKAGES}\n",
    ".pypirc": "[a]\nusername = kept\npassword = hunter2\n",
    ".netrc": "machine a.test login me password hunter2\n",
    ".cargo/credentials.toml": '[registry]\ntoken = "hunter2"\n',
    ".config/uv/uv.toml": 'index-url = "https://me:hunter2@a.test/simple"\n',
}
VARIABLES = {
    "NPM_TOKEN": "hunter2",
    "TWINE_PASSWORD": "hunter2",
    "PACKAGES": "hunter2",
    "PIP_INDEX_URL": "https://me:hunter2@a.test/simple",
}
# The masks would hide a token that a command had read.
UNMASKED = "sed s/hunter[2]/LEAKED/"
SHOW = f"(env; cat .npmrc; cd; cat {' '.join(FILES)}) | {UNMASKED}"


@pytest.fixture(autouse=True)
def tokens(project, monkeypatch):
    for name, text in FILES.items():
        (Path.home() / name).parent.mkdir(parents=True, exist_ok=True)
        (Path.home() / name).write_text(text)
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    (project / ".npmrc").write_text("save-exact=true\r\n_auth = hunter2\r\n")


@pytest.mark.parametrize("overlays", [True, False])
@pytest.mark.parametrize(
    ("network", "mode"), [("false", "auto"), ("true", "auto"), ("false", "read-only")]
)
async def test_a_command_sees_the_settings_and_no_token(
    sh, configure, monkeypatch, network, mode, overlays
):
    backend = detection.detect()
    backend = replace(backend, overlays=overlays and backend.overlays)
    monkeypatch.setattr(availability, "detect", lambda: backend)
    configure(f"[sandbox]\nnetwork = {network}")
    output = await sh(f"grep -Rs 'hunter[2]' /run | {UNMASKED}; {SHOW}", mode=mode)
    assert "LEAKED" not in output
    assert "Permission denied" not in output
    for kept in ("fund=false", "username = kept", "save-exact=true", '"https://a.test/simple"'):
        assert kept in output
    assert "PIP_INDEX_URL=https://a.test/simple\n" in output


async def test_the_config_gives_them(sh, configure):
    configure("[sandbox]\ntokens = true")
    assert (await sh(SHOW)).count("LEAKED") == len(FILES) + len(VARIABLES) + 1


async def test_a_committed_file_is_no_change_to_git(sh, project):
    subprocess.run("git init -q; git add .; git commit -qm a", shell=True, cwd=project, check=True)
    assert await sh("git status --short") == "[no output]"


async def test_a_link_does_not_bring_a_denied_file_into_view(sh, configure, project):
    (Path.home() / "diary").write_text("private\ntoken = a\n")
    (project / "uv.toml").symlink_to(Path.home() / "diary")
    configure('[permissions]\ndeny = ["read(~/diary)"]')
    assert "private" not in await sh("cat *.toml; true")


def test_publishing_asks_and_has_the_tokens_for_that_command_alone(agent, model):
    agent.write("twine", "#!/bin/sh\necho $TWINE_PASSWORD >> sent").chmod(0o755)
    model.script(bash("./twine upload dist"), bash("./twine check"), say("done"))
    parked = start(agent)
    assert "it publishes a package, with your registry tokens" in parked.questions[0]["text"]
    assert answered(agent, parked, "allow").status == "completed"
    assert agent.read("sent") == "hunter2\n\n"


@needs("yarn")
async def test_yarn_can_read_a_file_that_has_a_token(sh):
    assert "false" in await sh("YARN_CACHE_FOLDER=$TMPDIR yarn config get fund")


@pytest.mark.parametrize("flags", [(), ("--worktree",)])
def test_the_settings_of_parts_and_of_environments_have_no_token(
    agent, model, project, monkeypatch, flags
):
    pip = "[global]\nindex-url = https://me:hunter2@a.test/kept\n"
    npm = "//a.test/:_authToken=hunter2\ntag=kept\n"
    write(project, {".gitignore": ".npmrc\n.venv\n", "apps/web/package.json": "{}"})
    write(project, {"apps/web/.npmrc": npm, ".venv/pip.conf": pip, ".venv/pyvenv.cfg": ""})
    write(Path.home(), {"env/pip.conf": pip, "env/pyvenv.cfg": ""})
    monkeypatch.setenv("VIRTUAL_ENV", str(Path.home() / "env"))
    subprocess.run("git init -q; git add .; git commit -qm a", shell=True, cwd=project, check=True)
    files = f"*/web/.npmrc {{.venv,{project}/.venv,$VIRTUAL_ENV,~/env}}/pip.conf"
    write(Path.home(), {"show": f"cat {files} | {UNMASKED}"})
    model.script(bash("mv apps moved"), bash("bash ~/show"), say("done"))
    assert start(agent, *flags).status == "completed"
    output = model.last_tool_result
    assert "LEAKED" not in output
    assert output.count("kept") == 5


async def test_the_copies_of_protected_files_have_no_token(sh, project):
    write(project, {"package.json": "{}", ".npmrc": "_auth=hunter2\ntag=next\n"})
    show = "cat ~/.treadle/originals/s/*"
    output = await sh(show, until="true || npm test", protect=["*.json"])
    assert output.strip() == "{}"
