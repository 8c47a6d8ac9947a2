"""A word and an id are planted, and then every byte and name in the home is searched."""

import json
import os
import signal
import sqlite3
import subprocess
import zlib
from contextlib import closing, suppress

import pytest

from tests.crash.harness import Forked, crashes
from tests.jobs.support import GATE
from tests.teams.scene import Team, step
from treadle.testing import bash, call, say

pytestmark = pytest.mark.slow
ID, WORD = "quokka7", "xyzzyplugh"
OWN = ("--session", ID, "--mode", "auto")


@pytest.fixture
def agent(model, tmp_path):
    with Forked(model, tmp_path) as agent:
        commit(agent)
        yield agent


def git(folder, *arguments):
    return subprocess.run(["git", *arguments], cwd=folder, capture_output=True).stdout


def commit(agent):
    agent.write("README", "hello\n")
    subprocess.run("git init -q; git add .; git commit -qm a", shell=True, cwd=agent.project)


def traces(home):
    """Git compresses what it stores, so that is searched unpacked too."""
    found = []
    for path in home.rglob("*"):
        content = os.fsencode(path.relative_to(home))
        if path.is_symlink():
            content += os.fsencode(os.readlink(path))
        elif path.is_file():
            content += path.read_bytes()
            with suppress(zlib.error):
                content += zlib.decompress(path.read_bytes())
        elif path.parent.name == "snapshots" and (path / "HEAD").exists():
            content += git(path, "--git-dir=.", "cat-file", "--batch-all-objects", "--batch")
        if ID.encode() in content or WORD.encode() in content:
            found.append(str(path.relative_to(home)))
    return found


def query(agent, sql):
    with closing(sqlite3.connect(agent.home / "store.db")) as store, store:
        return store.execute(sql).fetchall()


def test_nothing_of_a_session_is_left(agent, model, tmp_path):
    agent.home.mkdir()
    (agent.home / "config.toml").write_text('[[hooks]]\non = "after_call"\ncommand = "cat"')
    (agent.home / "history.jsonl").write_text(f'"other"\n"say {WORD}"\n"/resume {ID}"\n')
    (agent.home / "daemon.log").write_text(f'{{"session": "{ID}~c1"}}\n{{"session": "b"}}\n')
    (tmp_path / "input").write_text(WORD)
    model.script(bash(f"echo {WORD}"), say(WORD), when="<child>")
    model.script(
        bash(f"echo {WORD} | tee made $TMPDIR/scratch"),
        call("python", code="kept = input; llm"),
        call("agent", task="<child>"),
        say(WORD),
    )
    flags = ("--worktree", "--input", tmp_path / "input", "--protect", "README")
    ran = agent.run(f"say {WORD}", *OWN, *flags, "--until", f"echo {WORD}; test -e made")
    assert ran.status == "completed"
    spent = query(agent, "SELECT day, sum(output_tokens) FROM spend")
    assert {"jobs", "sandbox", "worktrees", "inputs"} <= {
        at.split("/")[0] for at in traces(agent.home)
    }

    refused = agent.cli("delete", ID)
    assert refused.code == 1 and "unmerged" in refused.err and agent.log(ID)
    deleted = agent.cli("delete", ID, "--yes", "--json").json
    assert (deleted["session"], len(deleted["children"]), len(deleted["dropped"])) == (ID, 1, 1)
    assert traces(agent.home) == []
    for folder in ("kernels", "originals", "snapshots", "worktrees", "inputs", "deleting"):
        assert not list(agent.home.glob(f"{folder}/*")), folder
    assert not [*agent.home.glob("jobs/[!.]*"), *agent.home.glob("sandbox/*/tmp")]
    assert ID.encode() not in git(agent.project, "branch") + git(agent.project, "worktree", "list")
    assert query(agent, "SELECT day, sum(output_tokens) FROM spend") == spent
    assert (agent.home / "history.jsonl").read_text().split() == ['"other"']
    lines = (agent.home / "daemon.log").read_text().splitlines()
    assert list(map(json.loads, lines)) == [{}, {"session": "b"}]


def test_nothing_of_a_team_is_left(agent, model):
    Team(model).steps = [step("a"), step("b")]
    usual = ("--model", model.name, "--base-url", model.url, *OWN)
    assert agent.cli("team", "run", *usual, f"do {WORD}").code == 0
    assert agent.cli("delete", ID, "--yes").code == 0
    assert traces(agent.home) == []
    assert ID.encode() not in git(agent.project, "branch") + git(agent.project, "worktree", "list")


def test_a_session_in_whose_worktree_another_works_is_refused(agent, model):
    model.script(say("done"))
    agent.run("go", *OWN, "--worktree")
    agent.run("go", "-C", agent.home / "worktrees" / ID / "work")
    assert "session s works in the worktree" in agent.cli("delete", ID, "--yes").err


def test_another_session_in_the_same_folder_keeps_its_undo(agent, model):
    model.script(bash("echo theirs > theirs"), say("done"))
    agent.run("go", "--mode", "auto")
    model.script(bash(f"echo {WORD} > made"), say("done"), when="<own>")
    agent.run("<own>", *OWN)
    (agent.project / "made").unlink()
    assert agent.cli("delete", ID).code == 0
    assert traces(agent.home) == []
    assert agent.cli("undo", "s").code == 0 and not (agent.project / "theirs").exists()


def test_nothing_is_left_where_a_workspace_was_before_it_moved(agent, model):
    model.script(bash(f"echo {WORD} > made"), bash(f"touch began; {GATE}"), say("done"))
    agent.start("go", *OWN).kill_when(exists="began")
    agent.project = agent.project.rename(agent.project.with_name("moved"))
    agent.write("go", "")
    assert agent.resume("-C", agent.project, session=ID).status == "completed"
    assert agent.cli("delete", ID).code == 0
    assert traces(agent.home) == [] and not list(agent.home.glob("snapshots/*"))


def test_a_fork_and_its_origin_do_without_each_other(agent, model):
    model.script(bash("echo x > made"), say("done"))
    agent.run("go", "--worktree")
    jobs = set(agent.home.glob("jobs/[!.]*"))
    first, second = (agent.cli("fork", "s", "--json").json["id"] for _ in range(2))
    assert agent.cli("delete", first, "--yes").code == 0
    assert set(agent.home.glob("jobs/[!.]*")) == jobs and "made" in agent.cli("diff", "s").out
    assert agent.cli("delete", "s", "--yes").code == 0
    model.script(bash("cat made"), say("done"))
    assert agent.run("again", "--session", second).status == "completed"
    assert model.last_tool_result.startswith("x")


def test_a_session_at_work_is_refused_even_with_no_runner(agent, model):
    model.script(bash(f"touch began; {GATE}"), say("done"))
    running = agent.start("go").when(exists="began")
    assert "is at work" in agent.cli("delete", "s", "--yes").err
    running.signal(signal.SIGKILL).wait()
    assert "is at work" in agent.cli("delete", "s", "--yes").err
    agent.write("go", "")
    assert agent.resume().status == "completed"


def test_a_damaged_session_is_deleted_with_its_command(agent, model):
    model.script(bash(f"echo {WORD}; touch began; {GATE}"))
    agent.start("go", *OWN).kill_when(exists="began")
    query(agent, "UPDATE events SET body = substr(body, 2) WHERE instr(body, 'intent')")
    assert agent.cli("gc", "--older-than", "0").out.count("is damaged") == 1
    assert agent.cli("delete", ID).code == 0
    assert traces(agent.home) == []


def test_a_deletion_that_is_killed_is_finished(model, tmp_path):
    model.script(bash(f"echo {WORD} | tee made"), say("done"))

    def prepare(agent):
        commit(agent)
        agent.run("go", *OWN, "--worktree")

    def delete(agent):
        return agent.cli("delete", ID, "--yes")

    for agent in crashes(model, tmp_path, delete, prepare=prepare):
        if agent.killed:
            assert delete(agent).code == 0
        assert traces(agent.home) == []
