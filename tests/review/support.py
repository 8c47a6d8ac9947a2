import pytest

from tests.workspace.support import git, picture
from treadle.jobs.sandbox import detection
from treadle.testing import call

CALC = "def add(a, b):\n    return a + b\n"
BROKEN = CALC.replace("+", "-")


def finding(file="calc.py", line=2, severity="high", text="It subtracts."):
    return {"file": file, "line": line, "severity": severity, "text": text}


def submit(*findings, summary="Looked."):
    return call("submit_review", summary=summary, findings=list(findings))


def sent(model):
    """All that has reached the provider."""
    return "\n".join(f"{each.system}\n{each.text}" for each in model.requests)


def traces(repo):
    """The files, the index, the refs and the worktrees."""
    asked = (("ls-files", "-s"), ("for-each-ref",), ("worktree", "list"), ("stash", "list"))
    return picture(repo), [git(repo, *each) for each in asked]


def need_sandbox():
    if isinstance(detection.detect(), detection.Missing):
        pytest.skip("needs a sandbox that works")
