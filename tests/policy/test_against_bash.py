"""Real bash is the oracle: if a line runs the denied command, its verdict is not to allow."""

import random
import shutil
import subprocess

import pytest

from treadle.core.grant import Action, Rules
from treadle.policy.policy import Policy

LINES = 2000
SPELLINGS = ["mark it", "'mark' i\"t\"", "m\\ark it", "mark \\\nit", "mark >o it", ">o mark it"]
FRAMES = [
    *("echo $(@)", 'echo "$(@)"', "echo `@`", 'echo "`@`"', "(@)", "{ @; }", "! @", "time @"),
    *("true && @", "true | @", "true\n@", "true # x\n@", "true;@", "@ # x", "@ >o", "@ 2>&1 | :"),
    *("A=1 @", "A=$(@)", "A=($(@))", "A[$(@)]=1", "echo ${A:-$(@)}", 'echo "${A:-"$(@)"}"'),
    *("echo $(( $(@) ))", "[[ $(@) ]]", "[ -n \"$(@)\" ]", "case $(@) in *) ;; esac"),
    *("case a in a) @;; esac", "for a in $(@); do :; done", "if @; then :; fi", "f() { @; }; f"),
    *(": <<E\n$(@)\nE", ": <<E\n  $(@)\nE", ": <<E\nx\nE\n@", ": <<E | @\nx\nE", ": <<< $(@)"),
    *(": > $(@)o", "eval '@'", 'eval "@"', "command @", "echo \\\\\n@", "echo a#b; @", "\\\n@"),
]  # fmt: skip


@pytest.mark.slow
def test_no_line_that_runs_a_denied_command_is_allowed(project, home):
    stub = project / "mark"
    stub.write_text('#!/bin/sh\n[ "$1" = it ] && : > ran\n')
    stub.chmod(0o755)
    policy = Policy("full", Rules(deny=("bash(mark it*)",)), project, home)
    choose, bash, ran, missed = random.Random(1), shutil.which("bash"), 0, []
    for _ in range(LINES):
        line = choose.choice(SPELLINGS)
        for frame in choose.sample(FRAMES, choose.randint(1, 3)):
            line = frame.replace("@", line)
        subprocess.run(
            [bash, "--norc", "-c", line],
            cwd=project,
            env={"PATH": str(project)},
            input=b"",
            capture_output=True,
            timeout=30,
        )
        if (project / "ran").exists():
            (project / "ran").unlink()
            ran += 1
            if policy.judge(Action("bash", line, command=line)).decision != "deny":
                missed.append(line)
    assert ran > LINES // 4
    assert not missed, sorted(missed, key=len)[:25]
