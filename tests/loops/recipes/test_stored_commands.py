"""Stored loops hold a recipe's commands as text, so those of earlier releases have to work."""

import json
import shlex
import subprocess
import sys

import pytest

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
