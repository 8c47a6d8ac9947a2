import os
import pty
import subprocess

import pytest

from tests.harness import until
from tests.teams.scene import step
from treadle.testing import bash


@pytest.mark.slow
def test_show_follows_a_task_that_another_process_runs_and_pauses(team, agent, model, tmp_path):
    team.steps = [step("a", review=False), step("b", "a", review=False)]
    team.work["a"] = [
        bash(f"touch {tmp_path}/began; until [ -e {tmp_path}/go ]; do sleep .05; done")
    ]
    flags = ["-m", model.name, "--base-url", model.url, "--mode", "full", "--session", "s"]
    running = agent.spawn("team", "run", *flags, "--json", "the goal")
    running.when((tmp_path / "began").exists)
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    argv, env = [*agent.program, "team", "show", "s"], os.environ | {"TERM": "xterm"}
    with open(ours, "rb", 0) as screen, open(theirs) as terminal:
        showing, drawn = subprocess.Popen(argv, stdout=terminal, env=env), bytearray()

        def shows(text):
            drawn.extend(screen.read() or b"")
            return text in drawn

        until(lambda: shows(b"working"))
        assert agent.cli("team", "pause", "s").code == 0
        until(lambda: shows(b"paused"))
        assert showing.wait() == 0

    assert running.wait().code == 4
    (tmp_path / "go").touch()
    assert agent.resume().status == "completed"
    assert agent.cli("diff", "s", "--names").out.split() == ["added", "b.txt"]
    steps = agent.cli("team", "show", "s", "--json").json["steps"]
    assert [(each["state"], each["files"]) for each in steps] == [("done", []), ("done", ["b.txt"])]
    assert all(each["tokens"] for each in steps)
