"""`treadle login` and `treadle logout`, in real processes."""

import fcntl
import os
import pty
import shutil
import signal
import subprocess
import sys
import termios
from contextlib import ExitStack, suppress
from functools import partial

import pytest

from tests.harness import PATIENCE, until
from tests.login.support import leaks, link_in, log_in_by_browser, visit
from treadle.testing import bash, say

pytestmark = pytest.mark.slow
KEY = "sk-a-key-for-the-test"


@pytest.fixture
def gnome_keyring(tmp_path_factory, monkeypatch):
    """A real keyring, unlocked, on a bus of its own."""
    if not (shutil.which("gnome-keyring-daemon") and shutil.which("dbus-daemon")):
        pytest.skip("needs gnome-keyring")
    folder = tmp_path_factory.mktemp("bus")
    monkeypatch.delenv("PYTHON_KEYRING_BACKEND")
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(folder))
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", address := f"unix:path={folder}/bus")
    with ExitStack() as stack:

        def start(*command):
            process = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
            stack.enter_context(process)
            stack.callback(os.killpg, process.pid, signal.SIGKILL)
            return process

        start("dbus-daemon", "--session", f"--address={address}")
        until((folder / "bus").exists)
        daemon = start("gnome-keyring-daemon", "--foreground", "--unlock", "--components=secrets")
        daemon.stdin.write(b"password")
        daemon.stdin.close()
        ask = ["dbus-send", "--print-reply", "--dest=org.freedesktop.DBus", "/"]
        ask.append("org.freedesktop.DBus.ListNames")
        until(lambda: b"org.freedesktop.secrets" in subprocess.check_output(ask))
        yield


class Terminal:
    """A command on a terminal of its own."""

    def __init__(self, *arguments):
        self._ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (24, 80))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        command = [sys.executable, "-m", "treadle", *arguments]
        own = partial(fcntl.ioctl, 0, termios.TIOCSCTTY, 0)
        self.process = subprocess.Popen(command, **streams, start_new_session=True, preexec_fn=own)
        os.close(theirs)
        os.set_blocking(self._ours, False)
        self._seen = b""

    def text(self):
        with suppress(OSError):
            self._seen += os.read(self._ours, 65536)
        return self._seen.decode(errors="replace").replace("\r", "")

    def type(self, line, end="\n"):
        os.write(self._ours, f"{line}{end}".encode())

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)


def test_from_login_to_logout_with_a_real_keyring(gnome_keyring, agent, plan, home, monkeypatch):
    assert "treadle login openai" in agent.cli("run", "go").err
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    plan.lifetime = 60
    login = log_in_by_browser(agent)
    assert "OPENAI_API_KEY is set, and is not used" in login.err
    monkeypatch.delenv("TREADLE_CHATGPT_STAND_IN")

    plan.script(bash("env"), say("done"))
    run = agent.cli("run", "--session", "s", "go")
    assert (run.code, run.out.strip(), plan.renewals) == (0, "done", 1), run.err
    assert "ChatGPT plan of user-1@example.org, not the key from OPENAI_API_KEY" in run.err
    shown = [agent.cli(*command).out for command in (["export", "s"], ["models"])]
    assert "ready, with a ChatGPT plan" in shown[1]
    assert not leaks(plan.issued, home.parent, login.err, run.err, *shown)

    logout = agent.cli("logout", "openai")
    assert "revoked" in logout.err and "now use the key from OPENAI_API_KEY" in logout.err
    assert not plan.refresh


def test_over_ssh_the_address_is_pasted(plan):
    with Terminal("login", "OpenAI") as user:
        address = visit(link_in(user.text))
        user.type(address[:-60])
        until(lambda: "cut short" in user.text())
        user.type(address)
        assert user.process.wait(PATIENCE) == 0
        assert "The default model is openai/gpt-6-luna." in user.text()


def test_a_kill_during_a_renewal_does_not_lose_the_sign_in(agent, plan):
    plan.lifetime = 60
    log_in_by_browser(agent)
    plan.script(say("done"))
    plan.answers.clear()
    agent.spawn("run", "--session", "s", "go").kill_when(lambda: plan.renewals)
    plan.answers.set()
    assert (agent.resume().status, plan.renewals) == ("completed", 1)


@pytest.mark.parametrize("backend", ["fail", "null"])
def test_with_no_keyring_no_sign_in_begins(agent, backend):
    env = {"PYTHON_KEYRING_BACKEND": f"keyring.backends.{backend}.Keyring"}
    login = agent.cli("login", "openai", env=env)
    assert login.code == 2 and "authorize" not in login.err
    assert "has no keyring" in login.err and "OPENAI_API_KEY" in login.err


def test_a_key_is_typed_unseen_then_used_and_removed(agent, model, home, ring):
    with Terminal("login", "anthropic") as user:
        until(lambda: "Your anthropic API key" in user.text())
        user.type(KEY)
        assert user.process.wait(PATIENCE) == 0
        assert "terms forbid" in user.text() and not leaks([KEY], home, user.text())
    model.script(say("done"))
    assert agent.cli("run", "-m", "anthropic/scripted", "--base-url", model.url, "go").code == 0
    assert model.requests[0].headers["x-api-key"] == KEY
    assert "Removed" in agent.cli("logout", "anthropic").err and not list(ring.iterdir())
    assert "no API key is set" in agent.cli("run", "go").err


def test_a_piped_key_is_taken_alone(agent, ring):
    for given in (b"", b"a\nb", b"sk-ant-oat01-of-a-plan", b"x" * 20_000):
        assert agent.cli("login", "anthropic", stdin=given).code == 2
    assert not list(ring.iterdir())
    given = f"\ufeff{KEY}\r\n\r\n".encode()
    login = agent.cli("login", "Gemini", stdin=given, env={"GEMINI_API_KEY": "another-key"})
    assert "not used while there is GEMINI_API_KEY" in login.err
    assert [path.read_text() for path in ring.iterdir()] == [KEY]


def test_leaving_the_plan_keeps_a_stored_key(agent, ring):
    agent.cli("login", "openai", "--key", stdin=KEY.encode())
    log_in_by_browser(agent)
    assert "now use the key from keyring" in agent.cli("logout", "openai").err
    assert [path.read_text() for path in ring.iterdir()] == [KEY]
    assert "Removed" in agent.cli("logout", "openai").err and not list(ring.iterdir())
    assert "gcloud auth" in agent.cli("login", "vertex", stdin=KEY.encode()).err


def test_the_first_start_signs_in_with_a_plan(plan, home, project, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.chdir(project)
    with Terminal() as user:
        until(lambda: "treadle login openai" in user.text())
        user.type("chatgpt", "\r")
        assert visit(visit(link_in(user.text))) == 200
        until(lambda: "Which model of openai?" in user.text())
        user.type("", "\r")
        until(lambda: "is now the default model" in user.text())
    assert 'default_model = "openai/gpt-6-luna"' in (home / "config.toml").read_text()
