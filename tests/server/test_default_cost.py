"""A run that nobody watches parks at $50, unless the user says otherwise."""

import pytest

from tests.harness import until
from treadle.core.grant import RunSettings
from treadle.daemon.discovery import address_of
from treadle.runtime.cost_caps import cost_notice
from treadle.sessions import resume
from treadle.store import sessions
from treadle.testing import call, say

PRICE = "providers.openai-chat.models.scripted.price = {input = 1, output = 0}\n"


@pytest.fixture
def spender(model, configure):
    """A model that spends $20 on each of six steps."""
    configure(PRICE + "providers.openai-chat.models.scripted.context_window = 900_000_000")
    steps = (call("read", path=str(n)).with_usage(20_000_000, 1) for n in range(6))
    model.script(*steps, say("done"))


async def test_it_parks_and_goes_on_as_at_any_limit(spender, daemon):
    assert "$50" in (await daemon.start(mode="auto"))["notice"]
    parked = await daemon.reaches("limit")
    assert parked["usage"]["cost_usd"] == 60 and "$50" in parked["questions"][0]["text"]

    await daemon.post("/api/sessions/s/answer", answer="allow")
    await daemon.until("/api/sessions/s/result", lambda result: "$100" in str(result["questions"]))
    await daemon.reaches("limit")
    await daemon.until("/api/sessions/s", lambda _: "s" not in daemon.runtime.drivers)
    await daemon.post("/api/sessions/s/resume", limits={"max_cost": "none"})
    await daemon.reaches("completed")


@pytest.mark.parametrize("cost", [500, "500", "None"])
async def test_the_users_own_choice_takes_its_place(spender, daemon, cost):
    assert await daemon.start(mode="auto", options={"max_cost": cost}) == {"id": "s"}
    await daemon.reaches("completed")


async def test_a_run_in_the_foreground_has_none(spender, run):
    assert (await run(mode="auto")).status == "completed"


async def test_a_run_that_is_detached_later_gets_it(spender, run, daemon):
    assert (await run(mode="auto", max_steps=1)).status == "limit"
    await daemon.post("/api/sessions/s/resume", limits={"max_steps": 99})
    await daemon.until("/api/sessions/s/result", lambda result: "$50" in str(result["questions"]))


async def test_the_next_run_does_not_inherit_it(model, configure, daemon):
    configure(PRICE)
    model.respond(lambda request: say("done"))
    await daemon.start(mode="auto")
    await daemon.reaches("completed")

    def next_run(tx):
        resume.reopen_run(tx, sessions.acquire(tx, "s", None), {})
        return sessions.find(tx, "s")

    before = await daemon.runtime.db.read(sessions.find, "s")
    after = await daemon.runtime.db.write(next_run)
    assert [row.settings.grant.limits.most_usd for row in (before, after)] == [50, None]


async def test_a_model_with_no_price_is_neither_refused_nor_promised_a_limit(model, daemon):
    model.script(say("done"))
    assert await daemon.start(mode="auto") == {"id": "s"}
    await daemon.reaches("completed")


async def test_nor_is_a_child_or_a_fallback_with_no_price(model, configure, daemon):
    configure(PRICE)
    model.script(call("agent", task="help", model="openai-chat/free"), say("done"), when="lead")
    model.script(say("helped"), when="help")
    await daemon.start("lead", mode="auto", options={"fallbacks": ["openai-chat/free"]})
    await daemon.reaches("completed")
    assert "helped" in model.last_tool_result


async def test_what_a_child_spends_parks_the_tree(spender, model, daemon):
    model.script(call("agent", task="help"), when="lead")
    await daemon.start("lead", mode="auto")
    assert "$50" in (await daemon.reaches("limit"))["questions"][0]["text"]


async def test_without_the_models_key_the_notice_says_what_it_depends_on(daemon, project):
    settings = RunSettings(str(project), "anthropic/any")
    assert "if its model's price is known" in await cost_notice(
        daemon.runtime.environment(None), settings
    )


async def test_a_loops_run_has_it(spender, daemon, model, project):
    options = {"model": model.name, "base_url": model.url}
    trigger = {"type": "webhook"}
    loop = {"name": "l", "prompt": "go", "cwd": str(project), "trigger": trigger}
    await daemon.post("/api/loops", **loop, options=options)
    async with daemon.http.get("/loops/l") as page:
        assert "parks at $50" in await page.text()
    await daemon.reaches("limit", (await daemon.post("/api/loops/l/run"))["session"])


@pytest.mark.slow
def test_the_command_line_says_so(spender, agent, model, home):
    usual = ["--model", model.name, "--base-url", model.url]
    added = agent.cli("loop", "add", "l", "go", "--every", "1d", *usual)
    assert "parks at $50" in added.err
    assert "$50" not in agent.cli("loop", "edit", "l", "--daily-cost", "2").err
    assert "$50" in agent.cli("loop", "edit", "l", "--daily-cost", "200").err
    assert "$50" not in agent.cli("loop", "edit", "l", "--max-cost", "none").err
    agent.spawn("serve", "--port=0").when(lambda: address_of(home))
    assert "parks at $50" in agent.cli("run", "--detach", "--session", "s", *usual, "go").err
    until(lambda: '"limit"' in agent.cli("sessions", "--json").out)
    again = agent.resume()
    assert (again.code, again.usage["cost_usd"]) == (4, 60)
    assert agent.resume("--max-cost", "500").status == "completed"


@pytest.mark.slow
@pytest.mark.parametrize("cost", ["0", "-1", "lots", "nan", "inf", ""])
def test_a_cost_that_is_no_amount_is_refused(agent, cost):
    refused = agent.run("go", "--max-cost", cost)
    assert refused.code == 2 and "max_cost" in refused.err
