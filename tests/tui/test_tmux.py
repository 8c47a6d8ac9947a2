"""The real command in a real terminal."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress

import pytest

from tests.harness import PATIENCE, until
from treadle.daemon.discovery import address_of
from treadle.testing import bash, say

pytestmark = pytest.mark.slow
EFFECT = "echo began; while [ ! -e go ]; do sleep 0.05; done; echo once >> effects"


class Tmux:
    def __init__(self, socket, project, flags):
        self._command = ["tmux", "-u", "-S", socket, "-f", os.devnull]
        self._project = project
        self._flags = flags
        self._groups = []

    def __call__(self, *arguments):
        command = [*self._command, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE).stdout

    def open(self, *arguments):
        """The shell outlives a hang-up, to record the exit code, and does not pass it on."""
        for name in ("pid", "code"):
            (self._project / name).unlink(missing_ok=True)
        flags = [] if "attach" in arguments else self._flags
        program = shlex.join([sys.executable, "-m", "treadle", *arguments, *flags])
        inner = shlex.quote(f"echo $$ > pid; exec {program}")
        script = f"trap : HUP; sh -c {inner}; echo $? > code"
        size = ["-x", "80", "-y", "24"]
        leader = self("new", "-d", *size, "-P", "-F", "#{pane_pid}", "-c", self._project, script)
        self._groups.append(int(leader))

    def close(self):
        """Ends what a failed test has left: the UI, and a command that waits for `go`."""
        for group in self._groups:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGKILL)
        self("kill-server")
        (self._project / "go").touch()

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
        tmux.close()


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


def test_attach_takes_over_from_a_killed_run_and_lets_go_with_its_terminal(tmux, agent, model):
    model.script(bash(EFFECT), say("finished"))
    running = agent.start("go").when(lambda: model.requests)
    tmux.open("attach", "s")
    tmux.sees("○ bash")
    tmux.sees("in another process")
    running.signal(signal.SIGKILL).wait()
    tmux.sees("│ began")
    tmux("kill-session")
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
    long = (bash(f"seq {n} 120") for n in range(20))
    model.script(bash(EFFECT), *long, bash("touch edited"), say("finished"))
    tmux.open("--mode", "full")
    tmux.sees("Ask anything")
    tmux.send("go")
    tmux.sees("│ began")
    tmux("send-keys", "some", "C-g")
    tmux.sees("some and more")
    tmux.sees("finished")


def test_it_exits_when_its_terminal_goes_while_the_editor_has_it(tmux):
    tmux("set-environment", "-g", "EDITOR", "echo editing; cat; true")
    tmux.open()
    tmux.sees("Ask anything")
    tmux("send-keys", "C-g")
    tmux.sees("editing")
    tmux("kill-session")
    assert tmux.code() == 129


def test_a_huge_paste_full_of_escape_codes_is_text_and_outlives_the_terminal(tmux, model, tmp_path):
    text = "日本語 \x1b[A\x1b[31m \x1b\n" * 80_000
    (tmp_path / "pasted").write_text(text)
    model.script(say("seen"))
    tmux.open()
    tmux.sees("Ask anything")
    tmux("send-keys", "-H", "ff")
    tmux("load-buffer", tmp_path / "pasted", ";", "paste-buffer", "-p")
    tmux.sees("\ufffd[text 1: 80,000 lines]")
    tmux("kill-session")
    assert tmux.code() == 129

    tmux.open()
    tmux.sees("Ask anything")
    tmux("send-keys", "Up")
    tmux.sees("[text 1: 80,000 lines]")
    tmux("send-keys", "Enter")
    tmux.sees("seen")
    assert model.requests[0].last.strip() == "\ufffd" + text.strip()


@pytest.mark.parametrize("colour", [True, False])
def test_only_the_terminal_s_own_colours_are_used_or_none(tmux, model, colour):
    if not colour:
        tmux("set-environment", "-g", "NO_COLOR", "1")
    model.script(bash("false"), say("`code`\n\n```python\nimport this\n```"))
    tmux.open("--mode", "full")
    tmux.sees("Ask anything")
    tmux.send("go")
    tmux.sees("import this")
    codes = re.findall(r"\x1b\[([\d;]*)m", tmux("capture-pane", "-ep"))
    colours = {int(each) for each in ";".join(codes).split(";") if int(each) >= 30} - {39, 49}
    assert bool(colours) == colour
    assert colours <= {*range(30, 38), *range(90, 98)}


def test_quit_detach_hands_the_run_to_the_daemon(tmux, agent, model, home):
    model.script(bash(EFFECT), say("finished"))
    tmux.open("--mode", "full")
    tmux.sees("Ask anything")
    tmux.send("go")
    tmux.sees("│ began")
    try:
        tmux.send("/quit detach")
        assert tmux.code() == 0
        agent.write("go", "")
        until(lambda: agent.cli("sessions", "--json").json[0]["status"] == "completed")
    finally:
        if address := address_of(home):
            os.kill(address.pid, signal.SIGTERM)
            until(lambda: not address_of(home), "the daemon's end")
    assert agent.read("effects") == "once\n"


@pytest.mark.parametrize("arguments", [(), ("-c", "--mode", "ask")])
def test_with_no_terminal_it_says_what_to_do(agent, arguments):
    ended = agent.cli(*arguments)
    assert ended.code == 2
    assert "treadle run" in ended.err
