"""Stored loops hold a recipe's commands as text, so those of earlier releases have to work."""

import json
import shlex
import subprocess
import sys

import pytest

from treadle.testing import bash, say

# A loop's `when` and `afterwards`, as release 9d7286a stored them.
PLAN = (
    '{"loop":"ci","home":HOME,"level":"report","source":"red-ci","fetch":null,"folder":null,'
    '"max_open":1,"settings":{}}'
)
WHEN = (
    "cd {cwd} && {python} -P -m treadle.loops.recipes fetch {plan}; "
    "case $? in 0) ;; 3) exit 1;; *) exit 126;; esac"
)
AFTERWARDS = "cd {cwd} && {python} -P -m treadle.loops.recipes finish {plan}"


@pytest.mark.slow
def test_the_commands_that_an_earlier_release_stored_still_run(forge, project, home):
    plan = PLAN.replace("HOME", json.dumps(str(home)))
    words = {"cwd": str(project), "python": sys.executable, "plan": plan}

    def run(command):
        line = command.format(**{name: shlex.quote(word) for name, word in words.items()})
        done = subprocess.run(["sh", "-c", line], input=b'{"firing":"f"}', capture_output=True)
        return done.returncode, done.stdout.decode().partition(" at ")[0].strip()

    forge.ci("failure")
    assert run(WHEN) == (0, "Mend CI on main")
    assert run(AFTERWARDS) == (0, "There is nothing to publish.")
    assert run(WHEN) == (1, "There is nothing new.")


@pytest.mark.slow
async def test_a_loop_works_after_treadle_is_installed_elsewhere(
    forge, cook, fire, model, monkeypatch, tmp_path
):
    """An experiment has all three commands: before the run, as its check, and after it."""
    (old := tmp_path / "Jo's old && gone").symlink_to(sys.prefix)
    with monkeypatch.context() as earlier:
        earlier.setattr(sys, "executable", str(old / "bin/python"))
        assert (
            "old && gone" in (await cook("autoresearch", settings={"measure": "cat answer"})).when
        )
    old.unlink()
    model.script(bash("echo 7 > answer"), say("41 to 7"))
    assert (await fire()).outcome == "completed"
    assert forge.proposed() == {"answer": "7"}
