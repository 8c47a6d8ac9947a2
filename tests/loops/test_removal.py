"""A loop that takes the name of a removed one inherits nothing."""

import pytest

from treadle.client.session import Session, resume_run
from treadle.core.errors import Settled
from treadle.loops import operations, queries
from treadle.sessions import statistics
from treadle.sessions.caller import CallerResources
from treadle.store import findings, spend
from treadle.testing import call, say


@pytest.mark.slow
async def test_the_old_loops_parked_run_findings_and_spend_stay_its_own(
    runtime, add, fire, model, configure
):
    configure("[providers.openai-chat.models.scripted]\nprice = {input = 1, output = 2}")
    report = call("report", key="k", text="An old finding")
    late = call("note", text="Old notes") + call("report", key="l", text="Late")
    turns = [report + call("ask", question="Which?"), late, say("ok")]
    model.respond(lambda asked: say("Fresh.") if "anew" in asked.text else turns[asked.step])
    await add()
    old = await fire()
    _, version = await operations.versioned(runtime, "watch")
    await operations.remove(runtime, "watch")
    await add(daily_cost=50, prompt="Look anew.")
    with pytest.raises(Settled):
        await operations.remove(runtime, "watch", version)
    assert await queries.history(runtime, "watch") == []

    await Session(runtime, old.session).answer("That one.")
    resumed = await resume_run(runtime, old.session, {}, CallerResources())
    assert (await resumed.wait()).status == "completed"
    assert await runtime.db.read(spend.cost_today, spend.loop_prefix("watch")) == 0

    assert (await fire()).text == "Fresh."
    assert not any(word in model.requests[-1].text for word in ("old finding", "Old notes", "Late"))
    left = await runtime.db.read(findings.select, "WHERE state = 'open'")
    assert [each.loop for each in left] == ["watch (removed)"] * 2
    _, parts = await statistics.stats(runtime, ["loop"], statistics.Period())
    assert {each.name: each.requests for each in parts["loop"]} == {
        "watch (removed)": 3,
        "watch": 1,
    }
    await operations.remove(runtime, "watch")
    await add()
    assert await queries.history(runtime, "watch") == []
