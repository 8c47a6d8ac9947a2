import pytest

from tests.undo.support import Held, next_event
from treadle.core.grant import Verdict
from treadle.runtime.feature import Feature
from treadle.store import log, sessions
from treadle.testing import bash, call, say


async def test_a_live_session_is_left_untouched(model, runner, start, project):
    (project / "notes").write_text("forty-two")
    model.script(bash("sleep 300"), call("read", path="notes"), say("It is 42."))
    run = await start()
    await next_event(run, "intent")
    db = runner._runtime.db
    before = await db.read(log.read, "s")
    result = await run.session.consult("what is in the notes?")
    assert (result.session, result.status, result.text) == ("s", "completed", "It is 42.")
    assert model.requests[-1].extends(model.requests[0])
    assert "forty-two" in model.last_tool_result and model.refusals == []
    assert await db.read(log.read, "s") == before
    assert [row.id for row in await db.read(sessions.select, "")] == ["s"]
    await run.stop()


async def test_the_next_run_knows_nothing_of_a_side_question(model, runner, run):
    model.script(say("first"), say("second"))
    await run()
    await runner.session("s").consult("aside")
    await run("again")
    assert "aside" not in model.requests[-1].text


async def test_a_side_question_never_parks(model, runner, run):
    class Cautious(Feature):
        async def before_call(self, call, action):
            return Verdict("ask")

    model.script(say("done"), call("ls"), say("I may not look."))
    await run()
    usual = runner._runtime.features
    runner._runtime.features = lambda session: [*usual(session), Cautious(session)]
    assert (await runner.session("s").consult("what is here?")).text == "I may not look."
    assert "denied" in model.last_tool_result


@pytest.mark.slow
async def test_the_fork_of_a_killed_side_question_is_cleared_away(model, runner, run, agent):
    model.script(say("done"), held := Held(say("answer")))
    await run()
    agent.spawn("consult", "s", "why?").kill_when(lambda: held.arrivals)
    held.release()
    await runner.session("s").consult("why?")
    assert [row.id for row in await runner._runtime.db.read(sessions.select, "")] == ["s"]


@pytest.mark.slow
async def test_a_consultation_has_twenty_steps(results_of, model, runner):
    await results_of(call("ls"))
    before = len(model.requests)
    model.respond(lambda request: call("ls", path=str(request.step)))
    await runner.session("s").consult("Why?")
    assert len(model.requests) - before == 20 + 1
