"""Each row of the recovery table in docs/durability.md."""

import asyncio
import shutil
import signal

import pytest

import treadle
from tests.crash.harness import Forked, crashes
from tests.harness import until
from treadle.testing import bash, call, say

GATED = (
    "echo ran >> effects; touch began; until [ -e gate ]; do sleep 0.02; done; echo real; exit 7"
)
EDIT = call("edit", path="file", edits=[{"old_text": "a", "new_text": "aa"}])


@pytest.fixture
def agent(model, tmp_path):
    with Forked(model, tmp_path) as agent:
        yield agent
    assert model.refusals == []


@pytest.fixture
def killed(model, tmp_path):
    """An agent that was killed at the first boundary with this name and this last event."""
    trials = crashes(
        model, tmp_path, lambda a: a.run("go"), prepare=lambda a: a.write("file", "a"), first=3
    )

    def killed(boundary, last):
        return next(a for a in trials if boundary in a.latest.err and a.log()[-1]["type"] == last)

    yield killed
    trials.close()


def job_folder(agent):
    (folder,) = agent.home.glob("jobs/[!.]*")
    return folder


@pytest.mark.slow
def test_half_a_reply_is_asked_for_again(agent, model):
    first = iter([bash("touch never").with_delay(600)])
    model.respond(lambda request: next(first, say("done")))
    agent.start("go").kill_when(lambda: model.requests)
    assert agent.cli("sessions", "--json").json[0]["status"] == "interrupted"
    assert agent.resume().text == "done"
    assert model.requests[0].messages == model.requests[1].messages
    assert list(agent.project.iterdir()) == []


@pytest.mark.slow
def test_a_call_with_no_intent_is_run(killed, model):
    model.script(bash("echo ran >> effects"), say("done"))
    agent = killed("after _commit", "reply")
    assert agent.resume().text == "done"
    assert agent.read("effects") == "ran\n"


@pytest.mark.slow
def test_a_command_that_no_keeper_claimed_is_started(killed, model):
    model.script(bash("echo ran >> effects"), say("done"))
    agent = killed("before request", "intent")
    assert agent.resume().text == "done"
    assert agent.read("effects") == "ran\n"


@pytest.mark.slow
def test_a_command_that_still_runs_is_watched_again(agent, model):
    model.script(bash(GATED), say("done"))
    agent.start("go").kill_when(exists="began")
    resumed = agent.spawn("resume", "s", "--json")
    resumed.when(lambda: "call_started" in resumed.out)
    agent.write("gate", "")
    assert resumed.wait().text == "done"
    assert (agent.read("effects"), model.last_tool_result) == ("ran\n", "real\n[exit status 7]")


def test_a_command_that_ended_meanwhile_gives_its_real_result(agent, model):
    model.script(bash(GATED), say("done"))
    agent.start("go").kill_when(exists="began")
    agent.write("gate", "")
    until((job_folder(agent) / "status").exists)
    assert agent.resume().text == "done"
    assert (agent.read("effects"), model.last_tool_result) == ("ran\n", "real\n[exit status 7]")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "told"),
    [
        ("done", "it did happen"),
        pytest.param("Not Done", "it did not happen", marks=pytest.mark.slow),
        pytest.param("half of it", "half of it", marks=pytest.mark.slow),
    ],
)
def test_a_command_whose_keeper_died_is_a_question(agent, model, answer, told):
    model.script(bash("echo ran >> effects; kill -9 $PPID"), say("done"))
    parked = agent.run("go")
    (question,) = parked.questions
    assert (parked.code, question["kind"]) == (3, "unknown-outcome")
    assert "echo ran >> effects" in question["text"]
    assert agent.resume().questions == [question]
    agent.cli("answer", "s", answer)
    assert agent.resume().text == "done"
    assert told in model.last_tool_result
    assert agent.read("effects") == "ran\n"


def test_a_missing_claim_means_nothing_in_another_home(agent, model):
    model.script(bash(GATED), say("done"))
    agent.start("go").when(exists="began").signal(signal.SIGTERM).wait()
    agent.write("gate", "")
    until((job_folder(agent) / "status").exists)
    shutil.rmtree(agent.home / "jobs")
    assert [question["kind"] for question in agent.resume().questions] == ["unknown-outcome"]
    assert agent.read("effects") == "ran\n"


@pytest.mark.slow
@pytest.mark.parametrize("boundary", ["before replace", "after replace"])
def test_a_file_change_is_finished_or_recorded(killed, model, boundary):
    model.script(EDIT, say("done"))
    agent = killed(boundary, "intent")
    assert agent.resume().text == "done"
    assert [path.read_text() for path in agent.project.iterdir()] == ["aa"]


@pytest.mark.slow
def test_a_file_that_matches_neither_hash_is_a_question(killed, model):
    model.script(EDIT, say("done"))
    agent = killed("before replace", "intent")
    agent.write("file", "a, by somebody else")
    assert [question["kind"] for question in agent.resume().questions] == ["unknown-outcome"]
    assert agent.read("file") == "a, by somebody else"


@pytest.mark.parametrize(
    ("promise", "status", "times"),
    [
        ({}, "waiting", 1),
        ({"read_only": True}, "completed", 2),
        ({"idempotent": True}, "completed", 2),
    ],
)
async def test_a_cut_off_function_runs_again_only_if_that_is_safe(
    model, project, promise, status, times
):
    calls, began = [], asyncio.Event()

    @treadle.tool(**promise)
    async def deploy() -> str:
        calls.append(1)
        began.set()
        await asyncio.sleep(600 if len(calls) == 1 else 0)
        return "deployed"

    model.script(call("deploy"), say("done"))
    settings = {"model": model.name, "base_url": model.url, "cwd": project, "mode": "full"}
    async with treadle.Runner() as runner:
        await runner.start("go", session="s", extra_tools=[deploy], **settings)
        await began.wait()
    async with treadle.Runner() as runner:
        result = await (await runner.resume("s", extra_tools=[deploy])).wait()
    assert (result.status, len(calls)) == (status, times)
