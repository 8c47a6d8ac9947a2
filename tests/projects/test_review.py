"""With no config, a reviewer's tests run the code under review, and not the checkout's."""

import pytest

from tests.projects.bugs import SYMPTOM
from tests.projects.checkout import Checkout
from tests.projects.layouts import LAYOUTS
from tests.review.support import finding, submit
from treadle.testing import bash

pytestmark = [pytest.mark.projects, pytest.mark.timeout(900)]


@pytest.mark.parametrize("name", ["editable-src", "npm"])
def test_a_bug_fails_in_its_commit_and_passes_once_mended(agent, model, monkeypatch, name):
    monkeypatch.setattr("tests.harness.PATIENCE", 300)
    layout = LAYOUTS[name]
    checkout = Checkout(layout, agent.project)
    checkout.seed_bug()
    path = agent.project / layout.bug.path
    path.write_text(path.read_text().replace(checkout.broken, checkout.sound))

    def review(title, *target, findings=()):
        before, refs = checkout.state(), checkout.git("for-each-ref")
        model.script(bash(f"{layout.check} && echo it passed''!"), submit(*findings), when=title)
        flags = ("--model", model.name, "--base-url", model.url)
        done = agent.cli("review", *target, *flags, env=checkout.env)
        assert (checkout.changes_since(before), checkout.git("for-each-ref")) == ([], refs)
        assert len(checkout.git("worktree", "list").splitlines()) == 1
        return done.code

    assert review("Review commit", "--commit", "HEAD", findings=[finding(layout.bug.path, 1)]) == 5
    assert SYMPTOM in model.last_tool_result
    assert review("Review the uncommitted") == 0
    assert "it passed!" in model.last_tool_result
