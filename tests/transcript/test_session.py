"""One real session, which every view has to tell in the same order."""

import pytest

from tests.teams.scene import make_repository
from treadle.testing import bash, call, say

pytestmark = pytest.mark.slow


def todo(status):
    return call("todo", items=[{"text": "Write the story", "status": status}])


@pytest.fixture
def session(agent, model, project):
    """Two runs, of which the second is undone."""
    make_repository(project)
    model.script(
        todo("in_progress"),
        call("read", path="absent.txt"),
        call("agent", task="look around"),
        bash("expr 6000 + 42", unsandboxed=True),
        bash("exit 3"),
        call("ask", question="Which licence?"),
        call("write", path="story.txt", content="Once\n"),
        todo("done"),
        say("Written."),
        say("Titled."),
    )
    model.script(call("ls"), say("Nothing here."), when="look around")
    agent.run("write a story", "--mode", "auto", "--until", "test -f story.txt")
    for answer in ("allow", "MIT"):
        agent.cli("answer", "s", answer)
        agent.resume()
    assert agent.run("add a title", "--mode", "auto").text == "Titled."
    assert agent.cli("undo", "s").code == 0


def in_order(shown, *texts):
    rest = shown
    for text in texts:
        _, found, rest = rest.partition(text)
        assert found, f"{text!r} is missing or too early in:\n{shown}"


def test_the_views_tell_one_story(session, agent, model):
    shown, exported = agent.cli("show", "s").out, agent.cli("export", "s", "--format", "md").out
    in_order(
        shown,
        *("• todo", "[>] Write", "• read", "✗ read failed", "• agent", "] • ls"),
        *("answered: allow", "6042", "• bash exit 3", "✗ bash failed"),
        *("• ask", "answered: MIT", "• write", "• todo", "[x] Write"),
    )
    in_order(exported, "**✗ read absent", "**bash expr", "**✗ bash exit 3")
    for view in (shown, exported):
        assert view.count("✗") == 2
        assert view.count("exit status 1") == 1
        in_order(view, "verified", "Titled.", "undid 1 run: “add a title”")
    assert "fails for now: exit status 1" in model.requests[0].last
    agent.cli("fork", "s", "--session", "f")
    in_order(agent.cli("show", "f").out, "verified", "undid 1 run: “add a title”", "forked from s")
