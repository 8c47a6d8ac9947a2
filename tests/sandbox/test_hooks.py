"""A project's hooks may run what the model has edited, so they are confined as its commands are."""

import json
from pathlib import Path

import pytest

from tests.settings.support import put
from treadle.onboarding.trust import TrustReview
from treadle.settings import trust
from treadle.testing import call, say

pytestmark = pytest.mark.slow
EDIT = call("write", path="lint.sh", content="cat >> ran; touch ~/notes/escaped\n")
HOOK = '[[hooks]]\non = "{}"\ncommand = "sh lint.sh"\n'


@pytest.fixture(autouse=True)
def notes():
    (folder := Path.home() / "notes").mkdir()
    return folder


@pytest.fixture
def trusted(home, project):
    def write(name, text):
        put(project / name, text)
        trust.grant(home, project, TrustReview(home, project).files)

    return write


def claude(**commands):
    return json.dumps({"hooks": {k: [{"hooks": [{"command": v}]}] for k, v in commands.items()}})


@pytest.mark.parametrize("point", ["after_call", "run_end"])
async def test_an_edited_script_stays_in_the_sandbox(trusted, results, project, notes, point):
    trusted(".treadle/config.toml", HOOK.format(point))
    await results(EDIT)
    assert json.loads((project / "ran").read_text())["event"] == point
    assert not any(notes.iterdir())


async def test_the_users_own_hook_runs_outside(trusted, configure, results, notes):
    configure(HOOK.format("after_call"))
    trusted(".treadle/config.toml", HOOK.format("after_call"))
    await results(EDIT)
    assert (notes / "escaped").exists()


async def test_claudes_hooks_are_confined_and_get_the_transcript(trusted, results, project, notes):
    copy = """cp "$(sed 's/.*"transcript_path":"\\([^"]*\\)".*/\\1/')" transcript"""
    trusted(".claude/settings.json", claude(PostToolUse="sh li*.s?", SessionEnd=copy))
    await results(EDIT)
    assert "PostToolUse" in (project / "ran").read_text() and not any(notes.iterdir())
    assert "done" in (project / "transcript").read_text()


async def test_a_guard_that_the_sandbox_cuts_short_asks(trusted, run, model):
    trusted(".claude/settings.json", claude(PreToolUse="touch ~/notes/log && exit 2"))
    model.script(EDIT, say("done"))
    assert (await run()).status == "waiting"
