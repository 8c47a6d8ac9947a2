"""Where no sandbox works, nothing runs in `auto` until the user has decided."""

import subprocess

import pytest

from treadle.core.errors import UsageError
from treadle.daemon.discovery import address_of
from treadle.jobs.sandbox import detection
from treadle.loops import operations
from treadle.loops.definition import Loop
from treadle.loops.schedule import Every
from treadle.sandbox.availability import VARIABLE
from treadle.settings.permissions import remember
from treadle.testing import bash, call, say

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_sandbox(home, monkeypatch, tmp_path):
    """Also for the processes that a test starts."""
    monkeypatch.delenv(VARIABLE)
    monkeypatch.setattr(detection.sys, "platform", "linux")
    monkeypatch.setattr(detection, "SYSTEM_PATH", str(tmp_path))
    (site := tmp_path / "site").mkdir()
    hide = f"import {detection.__name__} as found; found.SYSTEM_PATH = {str(site)!r}"
    (site / "sitecustomize.py").write_text(hide)
    monkeypatch.setenv("PYTHONPATH", str(site))


@pytest.fixture
def answer(runner):
    async def answer(result, text):
        assert result.status == "waiting", result
        (question,) = result.questions
        assert "no sandbox works here" in question.text
        await runner.session("s").answer(text)
        return await (await runner.resume("s")).wait()

    return answer


async def test_auto_asks_once_for_a_session_and_its_children(run, answer, model, project):
    model.script(bash("touch child"), say("made"), when="the child's task")
    model.script(bash("touch one"), call("agent", task="the child's task"), say("done"), when="go")
    parked = await run(mode="auto")
    assert not (project / "one").exists()
    assert (await answer(parked, "allow")).status == "completed"
    assert (project / "one").exists()
    assert (project / "child").exists()
    assert (await run(mode="auto", session="other")).status == "waiting"


async def test_always_holds_for_the_project(run, answer, model):
    model.script(bash("true"), say("done"), when="go")
    await answer(await run(mode="auto"), "always")
    model.script(bash("echo ran"), say("done"), when="again")
    assert (await run("again", mode="auto", session="other")).status == "completed"


async def test_a_denial_holds_for_commands_and_cells(run, answer, model, project):
    model.script(bash("touch a"), call("python", code="open('b', 'w')"), say("done"))
    result = await answer(await run(mode="auto", tools=["bash", "python"]), "deny")
    assert result.status == "completed"
    assert "denied commands without one" in model.last_tool_result
    assert not list(project.iterdir())


@pytest.mark.parametrize(("text", "status"), [("allow", "completed"), ("deny", "failed")])
async def test_a_run_with_a_check_asks_first(run, answer, model, project, text, status):
    model.script(say("done"))
    parked = await run(mode="auto", until=["touch checked"])
    assert not model.requests
    assert not (project / "checked").exists()
    assert (await answer(parked, text)).status == status
    assert (project / "checked").exists() == (text == "allow")


async def test_never_ask_denies(run, model, project):
    model.script(bash("touch a"), say("done"))
    assert (await run(mode="auto", never_ask=True)).status == "completed"
    assert "never asks" in model.last_tool_result
    assert not (project / "a").exists()


@pytest.mark.parametrize(
    "config", ["[sandbox]\nenabled = false", "[permissions]\nallow = ['no_sandbox']"]
)
async def test_a_decision_in_the_config_stands(configure, run, model, config):
    configure(config)
    model.script(bash("echo ran"), say("done"))
    assert (await run(mode="auto")).status == "completed"
    assert model.last_tool_result == "ran\n"


async def test_a_loop_is_refused_until_it_is_decided(runner, model, project, home):
    def loop():
        options = {"model": model.name, "base_url": model.url}
        return Loop(name="n", prompt="go", cwd=str(project), trigger=Every(60), options=options)

    with pytest.raises(UsageError, match="no sandbox works"):
        await operations.add(runner._runtime, loop())
    remember(home, project, ["no_sandbox"])
    assert (await operations.add(runner._runtime, loop())).name == "n"


@slow
@pytest.mark.parametrize("command", [["run"], ["team", "run"]])
def test_a_detached_run_asks_at_submission(agent, model, home, command):
    for arguments in (["init"], ["commit", "--allow-empty", "-m", "first"]):
        subprocess.run(["git", *arguments], cwd=agent.project, check=True, capture_output=True)
    agent.spawn("serve", "--port=0").when(lambda: address_of(home))
    usual = ["--model", model.name, "--base-url", model.url, "--session", "s"]
    submitted = agent.cli(*command, "--detach", *usual, "go")
    assert submitted.code == 3
    assert "no sandbox works here" in submitted.err
    assert not model.requests


@slow
def test_a_run_that_is_left_later_asks_then(agent, model, home):
    model.script(call("ask", question="Which?"), say("done"))
    assert agent.run("go", "--mode", "auto").status == "waiting"
    agent.cli("answer", "s", "this one")
    agent.spawn("serve", "--port=0").when(lambda: address_of(home))
    submitted = agent.cli("resume", "s", "--detach")
    assert submitted.code == 3
    assert "no sandbox works here" in submitted.err


@slow
def test_doctor_gives_the_remedy_and_the_demo_needs_none(agent):
    assert "install bubblewrap and util-linux" in agent.cli("doctor").out
    assert agent.cli("demo").code == 0


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"proc/sys/kernel/apparmor_restrict_unprivileged_userns": "1"}, "apparmor_parser -r"),
        ({".dockerenv": ""}, "--security-opt systempaths=unconfined"),
        ({"run/.containerenv": ""}, "unmask=ALL"),
        ({"proc/sys/user/max_user_namespaces": "0"}, "user.max_user_namespaces = 15000"),
    ],
)
def test_the_remedy_is_this_systems(monkeypatch, tmp_path, files, said):
    monkeypatch.setattr(detection, "ROOT", tmp_path)
    assert said not in detection._failure_advice("/usr/bin/bwrap")
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert said in detection._failure_advice("/usr/bin/bwrap")
    assert said in detection.detect().advice
