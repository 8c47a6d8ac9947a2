import asyncio
import json
import os
import plistlib
import select
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest
from click.testing import CliRunner

from tests.harness import until
from tests.undo.support import after, eventually
from treadle import slash
from treadle.cli.daemon import service
from treadle.daemon import client, service_units, watchdog
from treadle.daemon.discovery import address_of, end_daemon
from treadle.inbox.report import report
from treadle.sessions.caller import CallerResources
from treadle.settings.home import prepare
from treadle.store import sessions
from treadle.testing import bash, call, say

WORK = bash("touch began; " + after("go", "echo $MARK >> effects"))
ANOTHER = json.dumps({"host": "127.0.0.1", "port": 1, "pid": os.getpid()})


@pytest.fixture(autouse=True)
def on_any_port(home, monkeypatch):
    monkeypatch.setattr(client, "SERVE", (*client.SERVE, "--port=0"))
    yield
    end_daemon(home)


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_interrupts_no_command(agent, model, home, project, ending):
    model.script(WORK, say("done"))
    first = agent.spawn("serve", "--port=0").when(lambda: address_of(home))
    assert agent.run("go", "--detach", env={"MARK": "mine"}).code == 0
    assert "already serves" in agent.cli("serve", "--port=0").err
    first.when(exists="began").signal(ending).wait()
    assert first.code == (0 if ending == signal.SIGTERM else -ending)
    assert json.loads(first.err.splitlines()[0])["event"] == "serving"
    assert address_of(home) is None
    (project / "go").touch()
    agent.spawn("serve", "--port=0")
    until(lambda: agent.cli("sessions", "--json").json[0]["status"] == "completed")
    assert agent.read("effects") == "mine\n"


@pytest.mark.slow
def test_a_daemon_in_the_background_comes_back_after_a_kill(agent, model, home, project):
    model.script(WORK, say("done"))
    first = asyncio.run(client.ensure_daemon(prepare(home), os.environ))
    assert agent.run("go", "--detach", "--mode", "auto", env={"MARK": "mine"}).code == 0
    until((project / "began").exists)
    os.kill(first.pid, signal.SIGKILL)
    (project / "go").touch()
    until(lambda: len(model.requests) == 2)
    assert agent.read("effects") == "mine\n" and address_of(home).pid != first.pid
    assert '"event": "killed", "signal": 9' in (home / "daemon.log").read_text()


STAND_IN = """
import json, os, pathlib, sys
from treadle.daemon.discovery import HANDOVER_VARIABLE, Address, published, sole_daemon
home, endings = pathlib.Path(sys.argv[1]), sys.argv[2:]
passed = os.environ.get(HANDOVER_VARIABLE)
with sole_daemon(home, passed and json.load(open(int(passed)))["lock"]):
    ending = int(endings[len(list(home.glob("life-*")))])
    (home / f"life-{os.getpid()}").touch()
    with published(home, Address("127.0.0.1", 1, os.getpid())):
        os.kill(os.getpid(), -ending) if ending < 0 else os._exit(ending)
"""


@pytest.mark.parametrize(
    ("endings", "meanwhile", "lives", "waits"),
    [
        ([-9, -9, 2], lambda home: None, 3, [1, 2]),
        ([-15, 0], lambda home: None, 1, []),
        ([-9, 0], end_daemon, 1, [1]),
        ([-9, 0], lambda home: (home / "daemon.json").write_text(ANOTHER), 1, [1]),
    ],
    ids=["killed twice, then refuses", "told to end", "service stop", "another daemon"],
)
def test_the_watchdog_brings_back_only_a_killed_daemon_that_is_still_wanted(
    tmp_path, monkeypatch, endings, meanwhile, lives, waits
):
    waited = []
    clock = SimpleNamespace(
        monotonic=lambda: 0, sleep=lambda s: [waited.append(s), meanwhile(tmp_path)]
    )
    monkeypatch.setattr(watchdog, "time", clock)
    watchdog.watch(tmp_path, [sys.executable, "-c", STAND_IN, str(tmp_path), *map(str, endings)])
    assert (len(list(tmp_path.glob("life-*"))), waited) == (lives, waits)


@pytest.mark.slow
def test_what_the_daemon_refuses_is_an_error_of_the_command(agent, model, home):
    model.script(call("ask", question="Which?"))
    assert agent.run("go", "--session", "parked").code == 3
    unfinished = agent.run("more", "--session", "parked", "--detach")
    assert (unfinished.code, unfinished.out) == (2, "")
    assert "parked" in unfinished.err and "Traceback" not in unfinished.err
    (home / "config.toml").write_text("[providers.mine]\napi = 'chat'\n")
    for refused in (agent.run("go", "--detach"), agent.cli("resume", "parked", "--detach")):
        assert (refused.code, refused.out) == (2, "")
        assert "api cannot be 'chat'" in refused.err


@pytest.mark.slow
async def test_handing_over_starts_a_daemon_and_tells_a_stale_port_nothing(
    start, runner, model, home, project
):
    model.script(WORK, say("done"))
    await start()
    await eventually((project / "began").exists)
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        stale = {"host": "127.0.0.1", "port": stranger.getsockname()[1], "pid": os.getpid()}
        (home / "daemon.json").write_text(json.dumps(stale))
        await client.hand_over(runner._runtime, "s")
        assert select.select([stranger], [], [], 0)[0] == []
    assert not runner._runtime.drivers
    (project / "go").touch()
    await eventually(lambda: len(model.requests) == 2)
    assert (project / "effects").read_text() == "\n"
    assert (await report(runner._runtime, 0)).recovered == []


@pytest.mark.slow
async def test_handing_back_succeeds_though_the_daemon_takes_the_run_first(
    start, runner, model, project, monkeypatch
):
    runtime = runner._runtime

    async def once_it_is_taken(id):
        while not (await runtime.db.read(sessions.find, id)).held:
            await runtime.store_changed.wait(0.1)

    model.script(WORK, say("done"))
    await start()
    await eventually((project / "began").exists)
    await runtime.db.write(sessions.set_detached, "s")
    monkeypatch.setattr(runtime, "pause_children", once_it_is_taken)
    assert await client.hand_over(runtime, "s") == "s"
    (project / "go").touch()
    await eventually(lambda: len(model.requests) == 2)


async def test_steering_a_detached_run_leaves_it_detached(start, runner, model, project):
    model.script(WORK, say("done"))
    run, runtime = await start(), runner._runtime
    await eventually((project / "began").exists)
    await runtime.db.write(sessions.set_detached, "s")
    runtime.drivers["s"].let_go()
    assert (await run.wait()).status == "interrupted"
    await slash.submit(slash.CommandContext(runtime, project, "s", {}, CallerResources()), "faster")
    row = await runtime.db.read(sessions.find, "s")
    assert row.held and row.detached


@pytest.mark.slow
def test_a_detached_run_takes_its_input_from_where_it_was_started(agent, model, home, project):
    model.script(say("done"))
    (project / "notes.txt").write_text("the very text")
    agent.spawn("serve", "--port=0").when(lambda: address_of(home))
    assert "Put the input in a file" in agent.run("go", "--detach", "--input", "-").err
    assert agent.run("go", "--detach", "--input", "notes.txt").code == 0
    until(lambda: model.requests)
    assert "the very text" in model.requests[0].text


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_install_writes_a_unit_that_systemd_accepts(monkeypatch, tmp_path):
    monkeypatch.setenv("TREADLE_HOME", str(tmp_path / '100% "odd" home'))
    monkeypatch.setenv("OPENAI_API_KEY", "never-in-a-unit")
    assert "systemctl --user enable" in CliRunner().invoke(service, ["install"]).output
    path = Path.home() / ".config/systemd/user/treadle.service"
    text = path.read_text()
    assert "KillMode=process" in text and r"100%% \"odd\" home" in text and "never" not in text
    verdict = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert verdict.returncode == 0 and path.name not in verdict.stderr, verdict.stderr
    CliRunner().invoke(service, ["uninstall"])
    assert not path.exists()


def test_launchd_is_told_to_spare_commands(home):
    job = plistlib.loads(
        service_units.unit_for("darwin", ["treadle", "serve"], home, os.environ).content
    )
    assert job["AbandonProcessGroup"] and job["EnvironmentVariables"]["TREADLE_HOME"] == str(home)


def test_a_daemon_that_is_between_two_versions_is_still_ended(tmp_path):
    program = """
import os, pathlib, sys, time
from treadle.daemon.discovery import Address, published, sole_daemon
with sole_daemon(home := pathlib.Path(sys.argv[1])):
    print(flush=True)
    time.sleep(0.2)
    with published(home, Address("127.0.0.1", 1, os.getpid())):
        time.sleep(10)
"""
    assert not end_daemon(tmp_path)
    with subprocess.Popen([sys.executable, "-c", program, tmp_path], stdout=subprocess.PIPE) as it:
        it.stdout.readline()
        assert end_daemon(tmp_path)
    assert not end_daemon(tmp_path)


@pytest.mark.slow
async def test_a_daemon_in_the_background_can_answer_to_a_proxys_name(home):
    def start():
        return CliRunner().invoke(service, ["start", "--allow-host", "box.example"])

    assert (await asyncio.to_thread(start)).exit_code == 0
    async with aiohttp.ClientSession(address_of(home).url) as http:
        for name, status in {"box.example": 200, "other.example": 403}.items():
            async with http.get("/pair", headers={"Host": name}) as response:
                assert response.status == status
    assert "running already" in str(start().exception)
