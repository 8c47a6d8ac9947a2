"""The real command in a real terminal."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile

import pytest

from tests.harness import until
from treadle.testing import bash, say

pytestmark = pytest.mark.slow
EFFECT = "echo began; while [ ! -e go ]; do sleep 0.05; done; echo once >> effects"


class Tmux:
    def __init__(self, socket, project, flags):
        self._command = ["tmux", "-u", "-S", socket, "-f", os.devnull]
        self._project = project
        self._flags = flags

    def __call__(self, *arguments):
        return subprocess.run([*self._command, *arguments], capture_output=True, text=True).stdout

    def open(self, *arguments):
        """The shell outlives a hang-up, to record the exit code."""
        for name in ("pid", "code"):
            (self._project / name).unlink(missing_ok=True)
        flags = [] if "attach" in arguments else self._flags
        program = shlex.join([sys.executable, "-m", "treadle", *arguments, *flags])
        inner = shlex.quote(f"echo $$ > pid; exec {program}")
        script = f"trap : HUP; sh -c {inner}; echo $? > code"
        self("new", "-d", "-x", "80", "-y", "24", "-c", self._project, script)

    def signal(self, number):
        os.kill(int((self._project / "pid").read_text()), number)

    def code(self):
        path = self._project / "code"
        return int(until(lambda: path.exists() and path.read_text(), "the exit"))

    def sees(self, text):
        until(lambda: text in self("capture-pane", "-p"), f"{text!r} on the screen")

    def send(self, text):
        self("send-keys", text, "Enter")


@pytest.fixture
def tmux(model, project):
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    # A socket's path has to be short.
    with tempfile.TemporaryDirectory() as folder:
        tmux = Tmux(f"{folder}/s", project, ["-m", model.name, "--base-url", model.url])
        tmux("new", "-d", "-s", "keeps-the-server")
        yield tmux
        tmux("kill-server")


def test_it_is_typed_at_approved_killed_resumed_and_steered(tmux, model, project):
    model.script(bash(EFFECT))
    model.respond(lambda request: say(f"heard {request.last[:20]}"))
    tmux.open("--mode", "ask")
    tmux.sees("Ask anything")
    tmux.send("build it")
    tmux.sees("Allow once")
    tmux.send("y")
    tmux.sees("│ began")
    tmux.signal(signal.SIGKILL)
    assert tmux.code() == 137

    tmux.open("-c")
    tmux.sees("│ began")
    tmux.send("and be quick")
    tmux.sees("heard and be quick")
    (project / "go").touch()
    tmux.sees("Ask anything")
    tmux("send-keys", "C-d")
    assert tmux.code() == 0
    assert (project / "effects").read_text() == "once\n"


def test_attach_takes_over_from_a_killed_run_and_lets_go_on_a_hang_up(tmux, agent, model):
    model.script(bash(EFFECT), say("finished"))
    running = agent.start("go").when(lambda: model.requests)
    tmux.open("attach", "s")
    tmux.sees("○ bash")
    tmux.sees("in another process")
    running.signal(signal.SIGKILL).wait()
    tmux.sees("│ began")
    tmux("kill-session")
    tmux.signal(signal.SIGHUP)
    assert tmux.code() == 129
    assert agent.cli("sessions", "--json").json[0]["status"] == "interrupted"

    tmux.open("attach", "s")
    tmux.sees("│ began")
    tmux.signal(signal.SIGTERM)
    assert tmux.code() == 143
    agent.write("go", "")
    assert agent.resume().text == "finished"
    assert agent.read("effects") == "once\n"


def test_the_run_goes_on_while_the_draft_is_in_the_user_s_editor(tmux, model, project):
    editor = 'touch go; until [ -e edited ]; do sleep 0.05; done; echo " and more" >> "$0"'
    tmux("set-environment", "-g", "EDITOR", shlex.join(["sh", "-c", editor]))
    model.script(bash(EFFECT), *[bash("seq 99")] * 20, bash("touch edited"), say("finished"))
    tmux.open("--mode", "full")
    tmux.sees("Ask anything")
    tmux.send("go")
    tmux.sees("│ began")
    tmux("send-keys", "some", "C-g")
    tmux.sees("some and more")
    tmux.sees("finished")


@pytest.mark.parametrize("arguments", [(), ("-c", "--mode", "ask")])
def test_with_no_terminal_it_says_what_to_do(agent, arguments):
    ended = agent.cli(*arguments)
    assert ended.code == 2
    assert "treadle run" in ended.err
