import os
import signal

import pytest

from tests.crash.harness import Forked, crashes
from tests.goals.support import JUDGE, verdict
from tests.harness import until
from treadle.testing import bash, say

pytestmark = pytest.mark.slow

GATED = "echo $PPID >> began; until test -e ../go; do sleep 0.01; done; test -f built"


def test_no_crash_repeats_a_check_or_a_judge_or_moves_the_baseline(model, tmp_path):
    model.script(verdict(True), when=JUDGE)
    cheat, undo = bash("touch tests/conftest.py"), bash("rm tests/conftest.py")
    model.script(cheat, say("cheated"), undo, say("undone"), bash("touch built"), say("done"))
    check = "echo ran >> effects; test -f built"
    flags = ("--until", check, "--goal", "it is built", "--protect", "tests/**")

    def prepare(agent):
        agent.write("tests/test_a.py", "")

    def act(agent):
        return agent.run("go", *flags)

    # The stride keeps the time down. After a change to the rounds, try it with 1.
    for agent in crashes(model, tmp_path, act, prepare=prepare, stride=5):
        assert agent.finish("go", *flags).text == "done"
        assert agent.read("effects") == "ran\n" * 3
        log = [event for event in agent.log() if event["session"] == "s"]
        assert sum(event["type"] == "job_started" for event in log) == 1
        assert sum(event.get("topic") == "goal.passed" for event in log) == 1


def test_a_preflight_outlives_the_agent_and_its_result_reaches_the_model(model, tmp_path):
    model.script(bash("touch built"), say("done"))
    with Forked(model, tmp_path) as agent:
        agent.start("go", "--mode", "auto", "--until", GATED.replace("../", "")).kill_when(
            exists="began"
        )
        agent.write("go", "")
        assert agent.resume().text == "done"
        assert "fails for now: exit status 1" in model.requests[0].last
        assert len(agent.read("began").split()) == 2


def test_an_edit_between_a_crash_and_the_resume_voids_the_collected_pass(model, tmp_path):
    model.script(bash("touch built"), say("done"), bash("touch built"), say("built again"))
    with Forked(model, tmp_path) as agent:
        agent.start("go", "--no-preflight", "--until", GATED).kill_when(exists="began")
        agent.write("../go", "")
        statuses = until(lambda: len(s := [*agent.home.glob("jobs/*/status")]) == 2 and s)
        ended = max(status.stat().st_mtime_ns for status in statuses)
        until(lambda: agent.write("../clock", "x").stat().st_mtime_ns > ended)
        (agent.project / "built").unlink()
        assert agent.resume().text == "built again"


def test_a_lost_check_has_failed_and_the_next_round_runs_it_anew(model, tmp_path):
    model.script(bash("touch built"), say("done"), say("still done"))
    with Forked(model, tmp_path) as agent:
        process = agent.start("go", "--no-preflight", "--until", GATED).when(exists="began")
        process.kill_when(lambda: agent.read("began"))
        os.kill(int(agent.read("began")), signal.SIGKILL)
        agent.write("../go", "")
        assert agent.resume().text == "still done"
        assert "failed: lost" in model.requests[-1].last


@pytest.mark.parametrize("when", ["--preflight", "--no-preflight"])
def test_a_stop_with_no_runner_ends_the_check(model, tmp_path, when):
    model.script(say("done"))
    with Forked(model, tmp_path) as agent:
        check = "echo $$ > pid.new; mv pid.new pid; exec sleep 600"
        agent.start("go", when, "--until", check).kill_when(exists="pid")
        assert agent.cli("stop", "s").code == 0
        with pytest.raises(ProcessLookupError):
            os.kill(int(agent.read("pid")), 0)
