import pytest

from tests.runtime.test_sandboxing import pytestmark as needs_sandbox
from treadle.testing import bash, say

pytestmark = [needs_sandbox, pytest.mark.slow]


def test_an_empty_git_folder_above_is_no_repository(agent, model, project, configure):
    (project.parent / ".git").mkdir()
    configure('[permissions]\ndeny = ["read(private)"]\n')
    agent.write("private", "mine")
    model.script(bash("echo in > inside"), say("Done."))
    assert agent.run("Go.", "--mode", "auto").status == "completed"
    assert "Git: not a repository" in model.requests[0].system
    assert agent.read("inside") == "in\n"
    agent.cli("undo")
    assert not (project / "inside").exists()
    assert list((project.parent / ".git").iterdir()) == []
