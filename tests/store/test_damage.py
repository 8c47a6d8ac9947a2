"""A damaged record never means that something did not run, and concerns only its own session."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.crash.harness import Forked
from tests.frozen import stored
from tests.harness import until
from tests.server.conftest import daemon  # noqa: F401
from tests.servers import free_port
from tests.store.support import flip, of_type, sql, store_check
from treadle.core.state import State
from treadle.runtime import repair
from treadle.sessions import lease
from treadle.store import events, log, migrate, salvage, sessions
from treadle.testing import bash, call, say

AUTO = ("--mode", "auto")
SLOW = "echo ran >> effects; touch began; until [ -e go ]; do sleep 0.05; done"


def killed_in_a_command(agent, model):
    model.script(bash("echo first >> effects"), bash(SLOW), say("done"))
    agent.start("go", *AUTO).kill_when(exists="began")
    agent.write("go", "")


def parked(agent, model):
    model.script(bash("echo ran >> effects"), call("ask", question="Well?"), say("done"))
    assert agent.run("go", *AUTO).code == 3


@pytest.mark.slow
@pytest.mark.parametrize("after", [b'"key":"', b'"type":"inten'])
def test_a_flipped_bit_in_an_intent_is_a_question(agent, model, after):
    killed_in_a_command(agent, model)
    flip(agent, "events", f"{of_type('intent')} ORDER BY seq DESC", after)
    (question,) = agent.resume().questions
    assert question["kind"] == "unknown-outcome" and "echo ran" in question["text"]
    agent.cli("answer", "s", "done")
    assert agent.resume().text == "done"
    assert agent.read("effects") == "first\nran\n"


@pytest.mark.slow
def test_stopping_instead_does_not_say_that_it_did_not_run(agent, model):
    killed_in_a_command(agent, model)
    flip(agent, "events", f"{of_type('intent')} ORDER BY seq DESC")
    assert agent.resume().code == 3
    agent.cli("stop", "s")
    result = [each for each in agent.log() if each["type"] == "tool_result"][-1]
    assert result["call"] == "c2" and "did not run" not in result["text"]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["flipped", "deleted", "cut off"])
def test_whichever_event_is_damaged_a_person_is_asked_before_anything_runs(model, tmp_path, how):
    seq = last = 1
    while seq <= last:
        with Forked(model, tmp_path) as agent:
            killed_in_a_command(agent, model)
            ((last,),) = sql(agent, "SELECT seq FROM sessions")
            if how == "flipped":
                flip(agent, "events", f"seq = {seq}")
            else:
                sql(
                    agent, f"DELETE FROM events WHERE seq {'=' if how == 'deleted' else '>='} {seq}"
                )
            requests = len(model.requests)
            for _ in range(2):
                (question,) = agent.resume().questions
            assert len(model.requests) == requests
            agent.cli("answer", "s", question["options"][0])
            # Where the conversation is lost, the scripted model makes its calls again.
            while (resumed := agent.resume()).status == "waiting":
                agent.cli("answer", "s", "done")
            assert resumed.status == "completed", seq
            assert agent.read("effects") == "first\nran\n"
        seq += 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE sessions SET settings = x'7b'",
        "UPDATE sessions SET settings = CAST(replace(settings, 'auto', 'full') AS BLOB)",
        "UPDATE questions SET body = CAST(replace(body, 'Well', 'Sell') AS BLOB)",
        "DELETE FROM questions",
    ],
)
def test_a_row_that_repeats_the_log_is_mended_from_it(agent, model, damage):
    parked(agent, model)
    sql(agent, damage)
    assert "session s is damaged" in store_check(agent)
    assert [each["text"] for each in agent.resume().questions] == ["Well?"]
    assert [each["mode"] for each in agent.cli("sessions", "--json").json] == ["auto"]
    agent.cli("answer", "s", "yes")
    assert (agent.resume().text, agent.read("effects")) == ("done", "ran\n")
    assert store_check(agent) == "intact"


@pytest.mark.slow
def test_a_damaged_answer_is_asked_for_again(agent, model):
    parked(agent, model)
    agent.cli("answer", "s", "red")
    flip(agent, "mailbox", "type = 'answer'", b'"answer":"')
    asked = agent.resume().questions
    assert "Well?" in [each["text"] for each in asked]
    for each in asked:
        assert agent.cli("inbox", "answer", each["id"], (*each["options"], "blue")[0]).code == 0
    assert (agent.resume().text, model.last_tool_result) == ("done", "blue")


@pytest.mark.slow
def test_one_damaged_session_affects_no_other(agent, model):
    parked(agent, model)
    model.script(say("fine"), say("more"), say("copied"), when="other")
    agent.run("other", "--session", "other")
    for name in ("run_started", "message", "question", "parked"):
        flip(agent, "events", of_type(name))
    sql(agent, "UPDATE sessions SET settings = x'ff', title = CAST(x'ff' AS TEXT) WHERE id = 's'")
    sql(agent, "UPDATE questions SET body = x'7b'")
    for command in ("sessions", "sessions --search go", "report", "inbox", "jobs", "show s", "gc"):
        done = agent.cli(*command.split())
        assert done.code == 0, (command, done.err)
    assert agent.cli("run", "-c", "--json", "on").text == "more"
    assert "session s is damaged" in (detail := store_check(agent)) and "other" not in detail

    exported = agent.cli("export", "s", "-o", "s.jsonl")
    assert exported.code == 0 and "damaged" in exported.err
    assert agent.cli("import", "s.jsonl", "--session", "copy").code == 0
    assert "echo ran" in agent.cli("show", "copy").out
    assert "event 1" in agent.cli("store", "repair", "s").out
    assert store_check(agent) == "intact"


@pytest.mark.slow
def test_sessions_go_on_without_a_damaged_content_that_they_share(agent, model):
    parked(agent, model)
    flip(agent, "contents", "CAST(body AS TEXT) LIKE '[%'")
    assert "session s is damaged" in store_check(agent)
    agent.cli("answer", "s", "yes")
    assert agent.resume().text == "done"
    assert "bash" in model.requests[-1].tools
    assert store_check(agent) == "intact"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    root = tmp_path_factory.mktemp("home")
    stored.unpack(stored.names()[-1], root, "http://127.0.0.1:9")
    with closing(sqlite3.connect(root / stored.STORE, isolation_level=None)) as store:
        yield store


@pytest.mark.slow
@settings(max_examples=60, derandomize=True, deadline=None)
@given(data=st.data())
def test_any_log_with_any_events_lost_is_repaired_and_keeps_its_results(recorded, data):
    tx = migrate.BareTx(recorded.execute)
    row = data.draw(st.sampled_from(sessions.select(tx, "ORDER BY seq DESC, id")))
    before = log.read(tx, row.id, limit=row.seq)
    lost = data.draw(st.sets(st.integers(1, row.seq), min_size=1, max_size=3))
    tx.run("BEGIN")
    try:
        for seq in lost:
            damage = data.draw(st.sampled_from(["DELETE FROM events", "UPDATE events SET at = 0"]))
            tx.run(f"{damage} WHERE session = ? AND seq = ?", row.id, seq)
        assert list(lease.repair_tree(tx, row.id)) == [row.id]
        assert repair.faults_of(tx, row.id) == []
        state, after = log.load(tx, row.id), log.read(tx, row.id, limit=row.seq)
        assert salvage.well_paired(state)
        assert state.questions or not state.unfinished
        kept = [each for each in before if each.seq not in lost and each.type == "reply"]
        assert all(each in after for each in kept)
        whole = salvage.salvaged(row, state.seq, lambda n: events.page(tx, row.id, n), State())
        assert not any(each.fault for each in whole)
    finally:
        recorded.rollback()


@pytest.mark.slow
def test_the_daemon_goes_on_beside_a_damaged_session(agent, model):
    killed_in_a_command(agent, model)
    model.script(call("ask", question="Well?"), say("fine"), when="other")
    agent.run("other", "--session", "other")
    agent.cli("answer", "other", "yes")
    sql(agent, "UPDATE sessions SET detached = 1")
    for name in ("run_started", "intent", "reply"):
        flip(agent, "events", f"{of_type(name)} ORDER BY seq DESC")
    port = free_port()
    agent.spawn("serve", "--port", port)
    statuses = [("other", "completed"), ("s", "limit")]
    until(lambda: sql(agent, "SELECT id, status FROM sessions ORDER BY id") == statuses)
    assert agent.read("effects") == "first\nran\n"


@pytest.mark.slow
async def test_the_pages_and_the_api_show_a_damaged_session(daemon, model, home):  # noqa: F811
    model.script(bash("echo ran"), call("ask", question="Well?"))
    await daemon.start()
    await daemon.reaches("waiting")
    for name in ("run_started", "intent", "question"):
        flip(SimpleNamespace(home=home), "events", of_type(name))
    for path in ("/", "/sessions", "/sessions/s", "/api/sessions", "/api/sessions/s", "/api/inbox"):
        async with daemon.http.get(path) as response:
            assert response.status == 200, (path, await response.text())
