"""What `gc` frees and keeps, when it is run and when nobody runs it."""

import os
import subprocess
import sys

import pytest

from soak import disk
from tests.crash.harness import Forked, crashes
from tests.harness import Agent, until
from treadle.testing import bash, fail, say

pytestmark = pytest.mark.slow
INSIDE = "PYTEST_OWN_MOUNTS"
EVERYTHING = ("gc", "--older-than", "0")


@pytest.fixture
def agent(model, tmp_path):
    with Forked(model, tmp_path) as agent:
        yield agent


def test_a_failed_run_keeps_only_its_own_snapshots(agent, model):
    model.script(bash("echo a > a"), fail(401))
    assert agent.run("go", "--mode", "auto").status == "failed"
    model.script(bash("echo b > b"), say("done"), when="<later>")
    agent.run("<later>", "--mode", "auto", "--session", "later")
    assert list(agent.home.glob("sandbox/*/tmp"))
    said = agent.cli(*EVERYTHING).out
    assert "kept snapshots: session s failed and can be resumed" in said
    assert not list(agent.home.glob("sandbox/*/tmp"))
    assert agent.cli("undo", "later").code != 0 and agent.read("b") == "b\n"
    model.script(bash("echo c > c"), say("done"))
    assert agent.resume().status == "completed"
    assert agent.cli("undo", "s").code == 0 and not (agent.project / "a").exists()


def test_an_undo_that_was_cut_off_can_be_finished_after_gc(model, tmp_path):
    def prepare(agent):
        agent.run("go", "--mode", "auto")

    model.script(bash("echo a > a"), say("done"), say("again"))
    finished = 0
    for agent in crashes(model, tmp_path, lambda agent: agent.cli("undo", "s"), prepare=prepare):
        if "was cut off" in agent.cli(*EVERYTHING).out:
            assert agent.cli("undo", "s").code == 0 and not (agent.project / "a").exists()
            finished += 1
        assert agent.run("again").status == "completed"
    assert finished


def test_a_run_leaves_a_clean_up_behind_once_a_day(agent, model):
    model.script(bash("echo old"), say("done"), say("done"))
    agent.run("go")
    (job,) = agent.home.glob("jobs/[!.]*")
    for path in (*job.iterdir(), job, agent.home / "cleaned"):
        os.utime(path, (1, 1), follow_symlinks=False)
    agent.run("again")
    until(lambda: not job.exists(), "the clean-up")


def test_gc_works_on_a_disk_with_no_free_block(request, home, model, project, tmp_path):
    if INSIDE not in os.environ:
        if not disk.can_mount():
            pytest.skip("needs to mount a tmpfs")
        again = [*disk.UNSHARE, sys.executable, "-m", "pytest", "-m", "slow", request.node.nodeid]
        env = os.environ | {INSIDE: "1"}
        done = subprocess.run(again, cwd=request.config.rootpath, env=env, capture_output=True)
        assert done.returncode == 0 and b"1 passed" in done.stdout, done.stdout.decode()
        return
    home.mkdir()
    disk.mount(home)
    agent = Agent(model, project, tmp_path)
    model.script(bash("seq 500000 | tee numbers"), say("done"))
    agent.run("go")
    with disk.filled(home):
        too_new = agent.cli("gc")
        assert too_new.code == 0 and "is full" in too_new.err
        report = agent.cli(*EVERYTHING, "--json").json
        assert {"job", "snapshot"} <= {each["kind"] for each in report["freed"]}
        assert agent.log()[-1]["type"] == "run_ended"
