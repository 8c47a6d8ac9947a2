"""The real process is killed with SIGKILL, and each effect still happens once."""

import itertools
import os
import random
import signal
import time

import pytest

from tests.crash.harness import Forked, crashes
from treadle.testing import bash, call, say

# Made twice, each of these effects would show.
EDIT = call("edit", path="count", edits=[{"old_text": "count: a", "new_text": "count: aa"}])
WORK = (
    call("write", path="count", content="count: a\n") + bash("echo first | tee -a effects"),
    EDIT + call("read", path="count") + call("ls"),
    bash("sleep 0.05; echo second | tee -a effects; exit 3"),
    say("done"),
)
CARELESS = """
from msgspec.structs import replace
from treadle.cli.main import main
from treadle.tools.bash import Bash

Bash.recover = lambda self, args, intent, context: self.run(
    args, replace(intent, key=context.job_client.reserve()), context
)
main()
"""


def go(agent):
    return agent.run("go")


def assert_done_once(agent):
    finished = agent.finish("go")
    assert (finished.code, finished.text) == (0, "done"), finished.out
    assert agent.read("effects") == "first\nsecond\n"
    assert agent.read("count") == "count: aa\n"
    assert sorted(path.name for path in agent.project.iterdir()) == ["count", "effects"]
    log = agent.log()
    results = [event for event in log if event["type"] == "tool_result"]
    assert [result["is_error"] for result in results] == [False] * 5 + [True]
    assert (results[1]["text"], results[5]["text"]) == ("first\n", "second\n[exit status 3]")
    types = [event["type"] for event in log]
    assert [types.count(each) for each in ("message", "reply", "run_ended")] == [1, len(WORK), 1]


@pytest.mark.parametrize("stride", [17, pytest.param(1, marks=pytest.mark.slow)])
def test_a_kill_at_any_boundary_repeats_nothing(model, tmp_path, stride):
    model.script(*WORK)
    for agent in crashes(model, tmp_path, go, stride=stride):
        assert_done_once(agent)


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["before _commit", "before request", "after replace"])
def test_a_kill_during_recovery_repeats_nothing(model, tmp_path, stage):
    """The first kill leaves an intent open, and the second comes at each boundary of its resume."""
    model.script(EDIT + bash("echo once >> effects"), say("done"))

    def seed(agent):
        agent.write("count", "count: a\n")

    def leaves_an_open_intent(agent):
        died_there = stage in agent.latest.err
        return died_there and [event["type"] for event in agent.log()][-1:] == ["intent"]

    trials = enumerate(crashes(model, tmp_path, go, prepare=seed))
    first = next(boundary for boundary, agent in trials if leaves_an_open_intent(agent))

    def crash(agent):
        seed(agent)
        agent.die_at = first
        go(agent)

    for agent in crashes(model, tmp_path, Forked.resume, prepare=crash):
        assert agent.resume().text == "done"
        assert (agent.read("count"), agent.read("effects")) == ("count: aa\n", "once\n")


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_kills_at_random_moments_repeat_nothing(model, tmp_path, seed):
    model.script(*WORK)
    moments = random.Random(seed)
    with Forked(model, tmp_path) as agent:
        # Each life may be longer than the one before, so the run ends on any machine.
        for life in itertools.count():
            stored = life and agent.cli("sessions", "--json").json
            process = agent.spawn("resume", "s") if stored else agent.start("go")
            time.sleep(moments.uniform(0, 0.02 * 1.25**life))
            os.kill(process.popen.pid, signal.SIGKILL)
            if process.wait().code != -signal.SIGKILL:
                break
        assert agent.killed
        assert_done_once(agent)
    assert model.refusals == []


@pytest.mark.slow
def test_an_approved_call_runs_once_wherever_the_kill_comes(model, tmp_path):
    model.script(bash("echo once >> effects"), say("done"))

    def approve(agent):
        assert agent.run("go", "--mode", "ask").code == 3
        agent.cli("answer", "s", "allow")

    for agent in crashes(model, tmp_path, Forked.resume, prepare=approve):
        assert agent.resume().text == "done"
        assert agent.read("effects") == "once\n"


@pytest.mark.slow
def test_a_stop_that_is_killed_can_be_repeated(model, tmp_path):
    model.script(bash("touch began; sleep 600") + bash("touch never"))

    def interrupt(agent):
        agent.start("go").kill_when(exists="began")

    for agent in crashes(model, tmp_path, lambda agent: agent.cli("stop", "s"), prepare=interrupt):
        assert agent.cli("stop", "s").code == 0
        types = [event["type"] for event in agent.log()]
        assert (types.count("tool_result"), types.count("run_ended")) == (2, 1)
        assert not (agent.project / "never").exists()


@pytest.mark.slow
def test_the_crash_test_catches_a_runtime_that_runs_a_command_again(model, tmp_path):
    model.script(*WORK)
    careless = tmp_path / "careless.py"
    careless.write_text(CARELESS)
    with pytest.raises(AssertionError, match=r"first\\nfirst"):
        for agent in crashes(model, tmp_path, go):
            agent.cli(careless, "resume", "s")
            agent.finish("go")
            assert (effects := agent.read("effects")) == "first\nsecond\n", repr(effects)
