"""With no config, a worktree's checks run the worktree's code, however a project is set up.

Broken code is tried where the user's checkout passes, and the fix where it fails, so a check that
runs any of the user's code gives the wrong result.
"""

import re
import time

import pytest

from tests.harness import until
from tests.projects.bugs import SYMPTOM
from tests.projects.checkout import Checkout
from tests.projects.layouts import LAYOUTS
from tests.teams.scene import Team, step
from treadle.daemon.discovery import address_of, end_daemon
from treadle.testing import bash, call, say

# The first use of a project downloads it, and every use installs its dependencies.
pytestmark = [pytest.mark.projects, pytest.mark.timeout(900)]

PASSED = "the command passed"


class Night:
    """The user's commands and the model's edits. Each session is named for its prompt."""

    def __init__(self, layout, agent):
        self.layout, self.agent, self.model = layout, agent, agent.model
        self.checkout = Checkout(layout, agent.project)

    def start(self, session, *command):
        self.before = self.checkout.state()
        return self.agent.spawn(
            *(command or ("run", "--worktree")),
            *("--model", self.model.name, "--base-url", self.model.url),
            *("--until", self.layout.check, "--protect", self.layout.protect),
            *("--session", session, "--json", f"<{session}>"),
            env=self.checkout.env,
        )

    def edit(self, old, new):
        path = self.layout.bug.path
        edits = [{"old_text": old, "new_text": new}]
        return call("read", path=path) + call("edit", path=path, edits=edits)

    def breakage(self):
        return self.edit(self.checkout.sound, self.checkout.broken)

    def fix(self):
        return self.edit(self.checkout.broken, self.checkout.sound)

    def requests(self, session):
        return [request for request in self.model.requests if f"<{session}>" in request.first]

    def assert_ended(self, session, status):
        """It asked nothing, committed the one file, and left alone all that is the user's."""
        log = self.agent.log(session)
        story = "\n".join(message.text for message in self.model.requests[-1].messages)
        assert [event for event in log if event["type"] == "question"] == [], story
        endings = [e for e in log if e["type"] == "run_ended" and e["session"] == session]
        assert [ending["status"] for ending in endings] == [status], story
        passes = [e for e in log if e.get("topic") == "goal.passed" and e["session"] == session]
        assert bool(passes) == (status == "completed")
        assert self.checkout.files_committed_to(f"treadle/{session}") == {self.layout.bug.path}
        assert self.checkout.changes_since(self.before) == []
        assert self.model.refusals == []

    def assert_merges(self, session):
        merged = self.agent.cli("merge", session, env=self.checkout.env)
        assert merged.code == 0, merged.err
        self.checkout.assert_passes(after_edit=True)


@pytest.fixture
def night(agent, monkeypatch):
    # A run compiles its project, on a machine that may be busy.
    monkeypatch.setattr("tests.harness.PATIENCE", 300)
    return lambda name: Night(LAYOUTS[name], agent)


@pytest.mark.parametrize("name", LAYOUTS)
def test_broken_code_is_refused_and_a_fix_is_verified_and_merges(night, model, name):
    night = night(name)
    model.script(night.breakage(), when="<break>")
    model.respond(lambda request: say("It is done."), when="<break>")
    broken = night.start("break").wait()
    assert broken.code == 1 and model.requests, broken.err
    night.assert_ended("break", "failed")
    assert SYMPTOM in model.requests[-1].last

    night.checkout.seed_bug()
    commit = " && git commit -am 'Fix the bug'" if night.layout.hook_prints else ""
    # The quotes keep the words out of anything that only repeats the command.
    tried = bash(f"{night.layout.check}{commit} && echo {PASSED}''")
    model.script(night.fix(), tried, when="<fix>")
    model.respond(lambda request: say("It is fixed."), when="<fix>")
    fixed = night.start("fix").wait()
    night.assert_ended("fix", "completed")
    assert fixed.code == 0
    assert SYMPTOM in night.requests("fix")[0].text
    assert PASSED in model.last_tool_result
    assert re.search(night.layout.hook_prints, model.last_tool_result)
    night.assert_merges("fix")


def test_a_team_is_refused_broken_code_and_its_fix_merges(night, model):
    night, team = night("editable-src"), Team(model)
    team.steps, team.work["break"] = [step("break")], [night.breakage()]
    assert night.start("break", "team", "run").wait().code == 1
    night.assert_ended("break", "failed")
    assert any(SYMPTOM in briefing for briefing in team.briefings()[1:])

    night.checkout.seed_bug()
    team.steps, team.work["fix"] = [step("fix", check=night.layout.check)], [night.fix()]
    night.start("fix", "team", "run").wait()
    night.assert_ended("fix", "completed")
    night.assert_merges("fix")


def test_a_killed_run_goes_on_in_its_environment_from_a_shell_that_has_none(night, model, home):
    night = night("outside-venv")

    def through_a_kill(session, edit):
        wait = "echo waited >> began; until [ -e go ]; do sleep 0.05; done; cat began; rm began go"
        model.script(edit, bash(wait), when=f"<{session}>")
        model.respond(lambda request: say("It is done."), when=f"<{session}>")
        night.start(session).kill_when(lambda: [*home.glob("worktrees/*/work/began")])
        [began] = home.glob("worktrees/*/work/began")
        began.with_name("go").touch()
        night.agent.resume(session=session)
        assert model.last_tool_result.count("waited") == 1

    through_a_kill("break", night.breakage())
    night.assert_ended("break", "failed")
    assert SYMPTOM in model.requests[-1].last

    night.checkout.seed_bug()
    through_a_kill("fix", night.fix())
    night.assert_ended("fix", "completed")
    night.assert_merges("fix")


def test_a_detached_run_has_the_environment_of_its_user_and_not_the_daemons(
    night, agent, model, home, request
):
    night = night("finder-hook")
    agent.spawn("serve", "--port=0").when(lambda: address_of(home))
    request.addfinalizer(lambda: end_daemon(home))

    def has_stopped(session):
        # Each look starts a process, which competes with the run.
        time.sleep(1)
        return any(event["type"] in ("run_ended", "question") for event in agent.log(session))

    def overnight(session, edit):
        model.script(edit, when=f"<{session}>")
        model.respond(lambda request: say("It is done."), when=f"<{session}>")
        detached = night.start(session, "run", "--detach", "--worktree").wait()
        assert detached.code == 0, detached.err
        until(lambda: has_stopped(session), "the run to end")

    overnight("break", night.breakage())
    night.assert_ended("break", "failed")
    assert SYMPTOM in model.requests[-1].last

    night.checkout.seed_bug()
    overnight("fix", night.fix())
    night.assert_ended("fix", "completed")
    night.assert_merges("fix")
