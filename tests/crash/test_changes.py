"""`diff`, `undo` and `merge` in real processes, and killed at their boundaries."""

import itertools

import pytest

from tests.crash.harness import Forked, crashes
from tests.workspace.support import commit, git, picture, write
from treadle.testing import bash, say

pytestmark = pytest.mark.slow

FILES = {"a": "1\n", "b": "1\n", "d/e": "1\n"}
WORK = "echo 2 >> a; chmod 600 b; rm -r d; ln -s a d; printf '\\0' > new"

# The command line, which kills itself once git has run so many times.
DYING = """
import itertools, os, subprocess, sys
from treadle.cli.main import main
fatal, calls, real = int(sys.argv.pop(1)), itertools.count(), subprocess.run
def run(*args, **options):
    done = real(*args, **options)
    if next(calls) == fatal:
        os.kill(os.getpid(), 9)
    return done
subprocess.run = run
main()
"""


@pytest.fixture
def original(project, model):
    model.script(bash(WORK), say("done"), say("again"))
    write(project, FILES)
    return picture(project)


def test_a_piped_diff_is_a_patch_and_undo_says_what_it_did(original, model, project, tmp_path):
    with Forked(model, tmp_path) as agent:
        write(agent.project, FILES)
        agent.run("go")
        (tmp_path / "patch").write_text(agent.cli("diff").out)
        git(project, "apply", tmp_path / "patch")
        (project / "b").chmod(0o600)
        assert picture(project) == picture(agent.project)
        assert "deleted d/e" in agent.cli("diff", "--names").out
        agent.write("a", "mine")
        refused = agent.cli("undo")
        assert refused.code == 1 and "later edits to:\n    a\n" in refused.err
        assert WORK in agent.cli("undo", "--keep-edits").err
        assert agent.cli("undo", "--redo").code == 0
        assert agent.read("a") == "mine" and (agent.project / "new").exists()


def test_a_run_killed_anywhere_can_be_undone(original, model, tmp_path):
    def prepare(agent):
        write(agent.project, FILES)

    for agent in crashes(model, tmp_path, lambda a: a.run("go"), prepare=prepare, stride=3):
        assert agent.finish("go").status == "completed"
        # Undo asks about what a command changed while no runner watched it.
        assert agent.cli("undo", "s", "--yes").code == 0
        assert picture(agent.project) == original


def test_an_undo_killed_anywhere_is_finished_by_the_next(original, model, tmp_path):
    def prepare(agent):
        write(agent.project, FILES)
        agent.run("go")

    for agent in crashes(model, tmp_path, lambda a: a.cli("undo", "s"), prepare=prepare, stride=2):
        if agent.log()[-1].get("value"):
            assert "was cut off" in agent.run("more").err
            assert "was cut off" in agent.cli("compact", "s").err
        agent.cli("undo", "s")
        assert picture(agent.project) == original
        assert [event["type"] for event in agent.log()].count("rewound") == 1


def test_a_worktree_run_killed_anywhere_ends_with_one_commit(original, model, tmp_path):
    def act(agent):
        return agent.run("go", "--worktree")

    for agent in crashes(
        model, tmp_path, act, prepare=lambda a: commit(a.project, FILES), stride=5
    ):
        assert agent.finish("go", "--worktree").status == "completed"
        assert git(agent.project, "rev-list", "--count", "main..treadle/s") == "1"
        assert picture(agent.project) == original


def test_a_merge_killed_after_any_step_is_finished_by_the_next(original, model, tmp_path):
    (program := tmp_path / "dying.py").write_text(DYING)
    with Forked(model, tmp_path) as agent:
        commit(mine := agent.project, FILES)
        agent.run("go", "--worktree")
        flags = ("--model", model.name, "--base-url", model.url, "--json")
        assert agent.cli("run", "-c", *flags, "more").session == "s"
        commit(mine, {"c": ""})
        start = git(mine, "rev-parse", "HEAD")
        for fatal in itertools.count():
            git(mine, "reset", "-q", "--hard", start)
            agent.write("c", "uncommitted")
            killed = agent.cli(program, fatal, "merge").code == -9
            assert agent.cli("merge").code == 0
            assert git(mine, "log", "-1", "--format=%P").split()[0] == start
            assert (agent.read("d"), git(mine, "status", "--porcelain")) == ("1\n2\n", "M c")
            if not killed:
                break
        assert fatal > 10
