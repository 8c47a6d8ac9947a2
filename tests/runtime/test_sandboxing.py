"""The sandbox's promises, with real commands on files and servers that each test sets up."""

import asyncio
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.harness import until
from treadle.core import events as ev
from treadle.core.content import Text
from treadle.core.events import SettingsChanged
from treadle.core.grant import Ceiling
from treadle.core.live import Notice
from treadle.jobs.client import JobClient
from treadle.jobs.job import Launch
from treadle.jobs.sandbox import bubblewrap, detection, session_resources
from treadle.jobs.sandbox.detection import Missing, detect
from treadle.jobs.sandbox.layout import Layout
from treadle.runtime.compaction import sizes
from treadle.sandbox import confinement
from treadle.sandbox.feature import Sandbox
from treadle.testing import bash, call, say

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or isinstance(detection.detect(), detection.Missing),
    reason="needs a bubblewrap that works",
)
slow = pytest.mark.slow

SERVE = "echo served > index.html; python -u -m http.server 8123 --bind 127.0.0.1"
FETCH = "exec 3<>/dev/tcp/127.0.0.1/8123; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3"


def scripted(script, **arguments):
    """A call that runs the script from a file, so that the sandbox alone judges it."""
    path = Path.home() / f"script-{len(os.listdir(Path.home()))}"
    path.write_text(script)
    return call("bash", command=f"bash {path}", **arguments)


@pytest.fixture
def sh(run, model):
    """Runs a script as a run's last call, and gives its output."""

    async def sh(script, *, before=(), **options):
        model.script(*before, scripted(script), say("done"))
        assert (await run(**{"mode": "auto"} | options)).status == "completed"
        return model.last_tool_result

    return sh


@pytest.fixture
def connect():
    """A command that connects to a server outside the sandbox."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"(: <>/dev/tcp/127.0.0.1/{server.getsockname()[1]}) && echo connected"


@pytest.fixture
def no_sandbox(monkeypatch, tmp_path):
    monkeypatch.setattr(detection, "SYSTEM_PATH", str(tmp_path))


@pytest.fixture
def offline(monkeypatch):
    opened = Sandbox.open

    async def open(self):
        self.session.state.run.settings = self.session.state.settings.narrow(Ceiling(offline=True))
        await opened(self)

    monkeypatch.setattr(Sandbox, "open", open)


def git(cwd, *arguments):
    done = subprocess.run(["git", *arguments], cwd=cwd, check=True, capture_output=True, text=True)
    return done.stdout


def holders(home):
    return list(home.glob("jobs/sandbox-*"))


def holder_pid(home):
    (holder,) = holders(home)
    return int((holder / "output").read_text().split()[1].rstrip("."))


async def test_a_command_writes_only_the_workspace_and_the_temporary_folder(sh, project, tmp_path):
    script = "touch inside ../beside ~/outside; cat /tmp/note; cat $(mktemp) && echo made"
    script += "; [ -w /etc ] || echo sealed"
    output = await sh(script, before=[bash("echo shared > $TMPDIR/note")])
    assert "shared\nmade\nsealed" in output
    assert (project / "inside").exists()
    assert not (tmp_path / "beside").exists()
    assert not (Path.home() / "outside").exists()


async def test_read_only_offers_a_bash_that_cannot_write_the_workspace(sh, project):
    (project / "a").write_text("content\n")
    output = await sh("touch b; cp a /tmp/a; cat /tmp/a", mode="read-only")
    assert output == "content\n"
    assert os.listdir(project) == ["a"]


async def test_the_home_the_runner_and_the_network_are_out_of_reach(sh, home, connect):
    script = f"""ls -A {home} /run; touch {home}/forged; {connect}
        test -e /proc/{os.getpid()}/environ || echo no runner; grep CapEff /proc/self/status"""
    output = await sh(script)
    assert output.startswith(f"/run:\nls: cannot open directory '{home}'")
    assert "connected" not in output
    assert "no runner\nCapEff:\t0000000000000000" in output
    assert not (home / "forged").exists()


async def test_a_socket_outside_the_workspace_cannot_be_connected_to(sh):
    client = "import socket, sys; socket.socket(1).connect(sys.argv[1]); print(sys.argv[2])"
    with socket.socket(socket.AF_UNIX) as agent:
        agent.bind(f"{Path.home()}/agent")
        agent.listen()
        command = f"{sys.executable} -S -c '{client}' ~/agent connected"
        assert subprocess.check_output(command, shell=True) == b"connected\n"
        assert "ConnectionRefusedError" in await sh(command)


@slow
async def test_the_config_opens_the_network_and_more_folders(configure, sh, connect):
    (cache := Path.home() / "cache").mkdir()
    configure('[sandbox]\nnetwork = true\nwritable = ["~/cache", "~/absent"]')
    assert await sh(f"touch ~/cache/a; {connect}") == "connected\n"
    assert (cache / "a").exists()


@slow
async def test_an_untrusted_project_cannot_loosen_the_sandbox(sh, project, connect):
    (project / ".treadle").mkdir()
    (project / ".treadle/config.toml").write_text("[sandbox]\nenabled = false\nnetwork = true")
    assert "Connection refused" in await sh(f"{connect} || true")


@slow
async def test_a_timeout_ends_even_a_detached_process(run, model, home):
    model.script(scripted("setsid sleep 600 & sleep 600", timeout=1), say("done"))
    await run(mode="auto")
    assert "timed out" in model.last_tool_result
    job_client = JobClient(home / "jobs")
    (folder,) = home.glob("jobs/*/status")
    assert not job_client.job(folder.parent.name).state().exit.leftovers


async def test_git_commits_but_its_controls_and_the_projects_stay(sh, project):
    git(project, "init")
    (project / ".treadle").mkdir()
    (project / ".mcp.json").write_text("{}")
    config = (project / ".git/config").read_text()
    output = await sh(
        """git commit --allow-empty -qm inside; git config a.b c; touch .git/hooks/pre-push
        touch .treadle/config.toml; echo x > .mcp.json; rm .mcp.json; mv .git .moved
        echo ../other > .git/commondir"""
    )
    assert "Removed .git/commondir" in output
    assert "inside" in git(project, "log")
    assert (project / ".git/config").read_text() == config
    assert not (project / ".git/hooks/pre-push").exists()
    assert not os.listdir(project / ".treadle")
    assert (project / ".mcp.json").read_text() == "{}"


@pytest.mark.parametrize("place", ["beside", pytest.param("user/.treadle/trees/a", marks=slow)])
async def test_git_commits_in_a_worktree(sh, project, tmp_path, place):
    git(project, "init")
    git(project, "commit", "--allow-empty", "-m", "first")
    git(project, "worktree", "add", tree := tmp_path / place)
    script = "touch a; git add a; git commit -qm second; git config a.b c; echo x > .git"
    await sh(f"{script}; echo x > {project}/.git/worktrees/{tree.name}/commondir", cwd=tree)
    assert "second" in git(tree, "log")
    assert "[a]" not in (project / ".git/config").read_text()


async def test_denied_paths_are_out_of_reach_even_by_renaming(configure, sh, project):
    for name in ("keys/a", "conf/secret", "lock"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text("precious")
    configure('[permissions]\ndeny = ["read(keys/**)", "read(conf/secret)", "edit(lock)"]')
    move = scripted("mv conf moved; echo x > lock")
    output = await sh("cat keys/a conf/secret moved/secret", before=[move])
    assert "precious" not in output
    assert (project / "lock").read_text() == "precious"


async def test_an_output_file_that_a_result_names_can_be_read_and_not_changed(sh, home):
    await sh("seq 100000")
    (path,) = home.glob("jobs/*/output")
    output = await sh(f"head -1 {path}; cat {path.parent}/status; echo x >> {path}")
    assert output.startswith("1\ncat: ")
    assert "Read-only file system" in output


async def test_a_server_is_reachable_from_the_next_command_and_nothing_is_left(sh, home, runner):
    assert "served" in await sh(FETCH, before=[bash(SERVE, ready="Serving")])
    assert not holders(home)


@slow
async def test_what_a_shell_leaves_running_goes_on_until_the_run_ends(sh):
    detach = f"({SERVE}) >/dev/null 2>&1 & until ({FETCH}) 2>/dev/null; do sleep 0.05; done"
    assert "served" in await sh(FETCH, before=[scripted(detach)])


@slow
def test_a_resumed_run_rejoins_its_network_and_a_stop_ends_the_holder(agent, model, home):
    wait = "touch {}; until [ -e {} ]; do sleep 0.05; done"
    model.script(
        bash(SERVE, ready="Serving"),
        bash(wait.format("began", "go")),
        scripted(FETCH),
        bash(wait.format("fetched", "never")),
    )
    agent.start("go", "--mode", "auto").kill_when(exists="began")
    pid = holder_pid(home)
    agent.write("go", "")
    agent.spawn("resume", "s").kill_when(exists="fetched")
    assert "served" in model.last_tool_result
    agent.cli("stop", "s")
    until(lambda: not Path(f"/proc/{pid}").exists())
    assert not holders(home)


@slow
async def test_a_holder_stays_while_used_then_leaves_and_is_replaced(home, monkeypatch):
    monkeypatch.setattr(session_resources, "IDLE_SECONDS", 2)
    job_client, backend = JobClient(home / "jobs"), detection.detect()
    own = session_resources.SessionResources(home, "s", job_client)
    own.prepare()
    pid = await own.holder(backend)
    held, user = job_client.job(holders(home)[0].name), job_client.job("user")
    await user.start(backend.wrap(Launch(("/bin/sleep", "7"), "/", {}), Layout(own.temp), pid))
    assert (await user.wait()).ok
    assert held.state().alive
    await asyncio.wait_for(held.wait_gone(), 30)
    assert await own.holder(backend) != pid
    assert len(holders(home)) == 1
    await own.release()
    await job_client.close()


def test_a_link_to_programs_survives_in_a_replaced_folder(tmp_path, project, monkeypatch):
    (run := tmp_path / "run").mkdir()
    (run / "system").symlink_to("/usr")
    (run / "other").touch()
    monkeypatch.setattr(bubblewrap, "REPLACED", (run,))
    # With /tmp in view, other tests' sockets would come and go under the mounts.
    monkeypatch.setattr(bubblewrap, "_sockets", set)
    layout = Layout(project, needed=(run / "system/bin", run / "system"))
    launch = detection.detect().wrap(Launch((f"{run}/system/bin/ls", run), "/", {}), layout, None)
    assert subprocess.check_output(launch.argv) == b"system\n"


async def test_a_run_that_leaves_full_mode_is_confined_from_then_on(sh, project, monkeypatch):
    async def after_call(self, call, action, outcome):
        state = self.session.state
        grant = replace(state.settings.grant, mode="read-only")
        await self.session.commit(SettingsChanged(replace(state.settings, grant=grant)))
        return outcome

    monkeypatch.setattr(Sandbox, "after_call", after_call)
    assert await sh("touch b; ls", before=[bash("touch a")], mode="full") == "a\nb\n"
    assert os.listdir(project) == ["a"]


async def test_leaving_the_sandbox_is_a_question(run, runner, model, connect):
    model.script(scripted(connect, unsandboxed=True), say("done"))
    result = await run(mode="auto")
    assert result.status == "waiting"
    assert "outside the sandbox" in str(result.questions)


@slow
def test_an_approved_command_runs_outside(agent, model, connect):
    model.script(scripted(connect, unsandboxed=True), say("done"))
    assert agent.run("go", "--mode", "auto").status == "waiting"
    agent.cli("answer", "s", "allow")
    agent.resume()
    assert model.last_tool_result == "connected\n"


async def test_read_only_refuses_to_leave(run, model, project):
    model.script(call("bash", command="touch a", unsandboxed=True), say("done"))
    await run(mode="read-only")
    assert "No command may leave" in model.last_tool_result


async def test_offline_overrides_the_mode_and_the_config(configure, offline, sh, connect):
    configure("[sandbox]\nenabled = false\nnetwork = true")
    assert "Connection refused" in await sh(connect, mode="full")


async def test_with_no_sandbox_the_user_is_told_once(no_sandbox, start, model, connect):
    model.script(scripted(connect), say("done"))
    events = [record.event async for record in await start(mode="auto")]
    notices = [event.text for event in events if isinstance(event, Notice)]
    assert len([text for text in notices if "install bubblewrap" in text]) == 1
    assert model.last_tool_result == "connected\n"


async def test_with_no_sandbox_read_only_has_no_bash(no_sandbox, sh):
    assert "read-only, so bash cannot be used" in await sh("true", mode="read-only")


async def test_a_required_sandbox_that_is_missing_runs_nothing(no_sandbox, configure, sh, project):
    configure("[sandbox]\nrequired = true")
    assert "requires a sandbox" in await sh("touch a")
    assert not os.listdir(project)


def test_a_sandbox_that_is_installed_and_fails_is_missing(no_sandbox, tmp_path):
    (tmp_path / "nsenter").symlink_to(shutil.which("nsenter"))
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho no permission >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    assert detection.detect().reason == "no permission"


@pytest.mark.parametrize("mode", ["read-only", "full"])
async def test_confine_opens_a_folder_in_the_home(run, model, home, project, monkeypatch, mode):
    async def before_ending(self):
        (own := home / "kernel").mkdir()
        launch = Launch(("/bin/touch", f"{own}/a", "b"), project, {})
        job = self.session.runtime.job_client.job("other")
        await job.start(await confinement.confine(self.session, launch, [own]))
        await job.wait()

    monkeypatch.setattr(Sandbox, "before_ending", before_ending)
    model.script(say("done"))
    await run(mode=mode)
    assert (home / "kernel/a").exists()
    assert (project / "b").exists() == (mode == "full")


def weighing(tokens, make=ev.Message):
    """A turn of exactly this estimate."""
    turn = make("x" * 4 * (tokens - sizes.weight(make(""))))
    assert sizes.weight(turn) == tokens
    return turn


def reply(tokens):
    return weighing(tokens, lambda text: ev.Reply("m", (Text(text),)))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs bubblewrap")
async def test_the_outputs_that_a_sandbox_shows(run, model):
    if isinstance(found := detect(), Missing):
        pytest.skip(str(found))
    floods = [bash(f"seq {number} 3000") for number in range(11)]

    def reply(request):
        if request.step < len(floods):
            return floods[request.step]
        named = re.findall(r"More is in (\S+)]", "".join(request.tool_results))
        look = bash(f"head -qn1 {' '.join(named)} 2>/dev/null; true")
        return look if request.step == len(floods) else say("done")

    model.respond(reply)
    await run(mode="auto")
    shown = model.last_tool_result
    assert sorted(map(int, shown.split())) == [*range(1, 11)]
