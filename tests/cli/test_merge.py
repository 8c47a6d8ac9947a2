import signal
import sys

import pytest

from tests.review.support import submit
from tests.work.merges import sandboxed, script, subjects
from tests.workspace.support import commit, git
from treadle.testing import bash, call, say

pytestmark = [pytest.mark.slow, sandboxed]
AT_TERMINAL = "import pty, sys; sys.exit(pty.spawn(sys.argv[1:]) >> 8)"


@pytest.fixture
def broken(agent, model, project):
    """The work passes, and fails once it is merged with the user's newer commit."""
    commit(project, {"a": "1\n"})
    model.script(bash("echo 2 > a"), say("Raise it"), bash("rm poison"), say("Mend it"))
    check = "echo looking; ! test -e poison"
    agent.run("go", "--worktree", "--mode", "auto", "--until", check)
    commit(project, {"poison": ""})


def test_a_refusal_says_why_and_one_flag_hands_it_back(broken, agent, project):
    refused = agent.cli("merge", "--json")
    assert (refused.code, refused.out) == (1, "")
    assert "checking: echo looking" in refused.err and "--hand-back" in refused.err
    assert "failed on the merged tree (exit status 1):\n    looking\n" in refused.err
    handed = agent.cli("merge", "--hand-back")
    assert handed.code == 0 and "Nothing is merged yet" in handed.err
    assert agent.read("a") == "1\n"
    merged = agent.cli("merge", "--squash", "-m", "Mine", "--json").json
    assert (merged["target"], merged["proof"]) == ("main", "verified")
    assert subjects(project) == ["Mine", "A change", "A change"]


@pytest.mark.parametrize(("typed", "code"), [(b"y\n", 0), (b"n\n", 1)])
def test_a_terminal_is_offered_the_hand_back_and_runs_hooks_unconfined(
    broken, agent, project, tmp_path, typed, code
):
    script(project / ".git/hooks/pre-commit", f"touch {tmp_path}/hooked")
    agent.program = [sys.executable, "-c", AT_TERMINAL, *agent.program]
    asked = agent.cli("merge", stdin=typed)
    assert asked.code == code and "Hand it back to the session?" in asked.out
    assert ("Mend it" in asked.out) == (code == 0) and (tmp_path / "hooked").exists()


def test_ctrl_c_during_the_checks_changes_nothing(agent, model, project, home):
    commit(project, {"a": "1\n"})
    model.script(bash("echo 2 > a"), say("Raise it"))
    agent.run("go", "--worktree", "--mode", "auto", "--until", "! test -e slow || sleep 300")
    commit(project, {"slow": ""})
    merging = agent.spawn("merge")
    merging.when(lambda: "checking:" in merging.err).signal(signal.SIGINT).wait()
    assert merging.code == 130 and agent.read("a") == "1\n"
    assert not list(home.glob("*/merge-trial*")) and "trial" not in git(project, "branch")
    assert "forced: no check was run" in agent.cli("merge", "--force").err


def test_a_review_does_not_become_the_session_to_merge(agent, model, project):
    commit(project, {"a": "1\n"})
    model.script(bash("echo 2 > a; touch a.orig"), say("Raise it"))
    model.script(submit(), when="Review the work")
    agent.run("go", "--worktree", "--mode", "auto")
    assert agent.cli("review", "s", "--model", model.name, "--base-url", model.url).code == 0
    assert "changed a" in agent.cli("diff", "--names").out
    merged = agent.cli("merge")
    assert merged.code == 0 and agent.read("a") == "2\n"
    assert "these new files look stray: a.orig" in merged.err


def test_discarded_work_stays_so_everywhere_when_its_merge_is_refused(broken, agent):
    agent.cli("discard")
    assert agent.cli("merge").code == 1
    assert "discarded" in agent.cli("sessions").out and "discarded" in agent.cli("diff").err


def test_no_merge_is_suggested_for_a_run_that_failed(agent, model, project):
    commit(project, {"a": "1\n"})
    model.script(bash("echo 2 > a"), call("give_up", reason="Too hard"))
    agent.run("go", "--worktree", "--mode", "auto", "--until", "false")
    shown = agent.cli("show", "s").out
    assert "the work is on the branch treadle/s\n" in shown and "treadle merge" not in shown


def test_show_gives_the_state_once(agent, model, project):
    commit(project, {"a": "1\n"})
    model.script(bash("echo 2 > a"), say("Raise it"), bash("echo 3 > a"), say("Again"))
    agent.run("go", "--worktree", "--mode", "auto", "--until", "true")
    agent.run("again", "--mode", "auto")
    assert agent.cli("show", "s").out.count("the work is unchecked") == 1
