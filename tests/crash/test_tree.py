"""Steers, jobs and children, across real processes and `kill -9`."""

import pytest

from tests.crash.harness import Forked, crashes
from tests.harness import until
from tests.undo.support import Held, after, requests, user_texts
from treadle.testing import bash, call, say

# A sample of the boundaries, and then all of them.
STRIDES = [19, pytest.param(1, marks=[pytest.mark.slow, pytest.mark.timeout(600)])]


@pytest.fixture
def agent(model, tmp_path):
    with Forked(model, tmp_path) as agent:
        yield agent


def count(log, type, **fields):
    return sum(event.items() >= {"type": type, **fields}.items() for event in log)


@pytest.mark.slow
def test_a_job_runs_once_and_its_ending_is_told_once(model, tmp_path):
    model.script(bash("echo once >> effects; echo $((6 * 7))!; exit 3", background=True))
    model.respond(lambda request: say("done"))
    for agent in crashes(model, tmp_path, lambda agent: agent.run("go")):
        assert agent.finish("go").status == "completed"
        assert agent.read("effects") == "once\n"
        _, notice = user_texts(model.requests[-1])
        assert notice.count("exit status 3") == notice.count("42!") == 1


@pytest.mark.slow
@pytest.mark.parametrize("stride", STRIDES)
def test_no_child_starts_twice_and_each_reports_once(model, tmp_path, stride):
    both = call("agent", task="help", name="a") + call("agent", task="help", background=True)
    model.script(both, call("job", action="send", id="a", text="more"))
    model.respond(lambda request: say("done"))
    model.script(bash("echo once >> effects"), say("REPORT"), say("SEQUEL"), when="help")
    for agent in crashes(model, tmp_path, lambda agent: agent.run("go"), stride=stride):
        assert agent.finish("go").status == "completed"
        assert agent.read("effects") == "once\n" * 2
        heard = requests(model, "go")[-1].text
        assert (heard.count("REPORT"), heard.count("SEQUEL")) == (2, 1)
        log = agent.log("s~a")
        assert count(log, "run_started") == 2 and count(log, "message", text="more") == 1


@pytest.mark.slow
@pytest.mark.parametrize("stride", STRIDES)
def test_an_accepted_steer_is_read_once(model, tmp_path, stride):
    def park_and_steer(agent):
        assert agent.run("go").status == "waiting"
        for arguments in (["send", "s", "later", "--after"], ["send", "s", "now"]):
            assert agent.cli(*arguments).code == 0
        agent.cli("answer", "s", "yes")

    model.script(call("ask", question="?"), say("first"), say("second"))
    resume = Forked.resume
    for agent in crashes(model, tmp_path, resume, prepare=park_and_steer, stride=stride):
        assert agent.resume().text == "second"
        assert user_texts(model.requests[-1]) == ["go", "now", "later"]


@pytest.mark.slow
def test_stopping_an_interrupted_tree_starts_nothing(model, tmp_path):
    model.script(call("agent", task="help") + bash("true"), say("done"))
    model.script(bash("true", background=True), when="help")
    model.respond(lambda request: say("helped"), when="help")
    for agent in crashes(model, tmp_path, lambda agent: agent.run("go")):
        if not (log := agent.log()):
            continue
        before = len(log), len(child := agent.log("s~c1"))
        assert agent.cli("stop", "s").code == 0
        log, child = agent.log(), agent.log("s~c1")
        added = [*log[before[0] :], *child[before[1] :]]
        assert not {event["type"] for event in added} & {"reply", "intent", "job_started"}
        assert count(log, "run_ended", session="s") == 1
        assert count(child, "run_ended") == bool(child)
        assert agent.cli("jobs", "--json").json == []


def test_another_terminal_steers_lists_and_stops_a_live_tree(model, agent):
    model.script(call("agent", task="help", background=True), say("waiting"), say("heard"))
    model.script(bash("touch began; " + after("open")), when="help")
    process = agent.start("go").when(exists="began")
    until(lambda: len(requests(model, "go")) == 2)
    for _ in range(2):
        assert agent.cli("send", "s", "hello", "--key", "k").code == 0
    until(lambda: len(requests(model, "go")) == 3)
    (job,) = agent.cli("jobs", "s", "--json").json
    assert (job["child"], job["status"]) == ("s~c1", "running")
    assert agent.cli("stop", "--all").code == 0
    assert process.wait().code == 130
    assert count(agent.log(), "message", text="hello") == 1
    assert agent.log("s~c1")[-1]["status"] == "stopped"
    assert "had already stopped" in agent.cli("stop", "s").err
    assert agent.cli("send", "nobody", "hello").code == 2


@pytest.mark.parametrize("then", ["stop", "resume"])
def test_a_reservation_orphaned_by_a_crash_is_reported_as_an_estimate(model, agent, then):
    model.script(held := Held(say("done").with_usage(100, 10)))
    agent.start("go", "--max-tokens", 100_000).kill_when(lambda: held.arrivals)
    held.release()
    agent.cli(then, "s")
    usage = agent.resume().usage
    assert usage["estimated"] and usage["output_tokens"] == 16_000 + 10 * (then == "resume")
