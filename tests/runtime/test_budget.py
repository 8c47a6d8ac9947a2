import asyncio

import pytest

import treadle
from tests.models.support import until
from tests.undo.support import Held, events, next_event, requests
from treadle.core.content import Usage
from treadle.core.grant import Grant, Limits, RunSettings
from treadle.models.model_info import ModelInfo
from treadle.runtime import budget
from treadle.store import spend
from treadle.testing import call, fail, say

THREE = call("agent", task="help") + call("agent", task="help") + call("agent", task="help")


def output_limit(request):
    return request.body.get("max_tokens") or request.body["max_completion_tokens"]


def greedy(request):
    """Spends all the output that it is allowed."""
    return call("ls").with_usage(100, output_limit(request))


@pytest.mark.parametrize("limit", [{"max_tokens": 40_000}, {"max_cost": 0.04}])
async def test_parallel_children_cannot_overshoot_together(model, runner, run, configure, limit):
    configure("providers.openai-chat.models.scripted.price = {input = 1, output = 1}")
    model.script(THREE.with_usage(100, 10), say("done"))
    model.script(greedy, say("helped"), when="help")
    model.respond(lambda request: say("helped"), when="help")
    result = await run(**limit)
    assert result.status == "limit" and len(result.questions) == 1
    assert 30_000 < result.usage.tokens <= 40_000 and not result.usage.estimated

    again = await (await runner.resume("s")).wait()
    assert (again.status, again.usage) == ("limit", result.usage)
    await runner.session("s").answer("allow")
    assert (await (await runner.resume("s")).wait()).text == "done"
    assert requests(model, "go")[-1].text.count("helped") == 3


async def test_a_request_blocked_only_by_reservations_waits(model, run):
    model.script(THREE.with_usage(100, 10), say("done"))
    model.script(say("helped").with_usage(100, 10).with_delay(0.02), when="help")
    assert (await run(max_tokens=10_000)).text == "done"
    assert all(4000 < output_limit(request) < 10_000 for request in model.requests)


async def test_a_request_that_is_cut_off_settles_at_its_estimate(model, start):
    model.script(held := Held(say("done")))
    run = await start(max_tokens=5000)
    await held.reached()
    await run.stop()
    held.release()
    usage = (await run.wait()).usage
    assert (usage.tokens, usage.estimated) == (5000, True)


CLAUDE, GPT = "anthropic/claude-sonnet-5-5", "openai/gpt-6.2-sol"


@pytest.mark.parametrize(
    ("name", "dollars", "least", "most"),
    [(CLAUDE, 2, 128_000, 128_000), (CLAUDE, 1, 95_000, 100_000), (GPT, 1, 95_000, 100_000)],
)
async def test_the_output_limit_is_whole_while_it_can_be_paid(
    model, run, name, dollars, least, most
):
    model.script(say("done"))
    await run(model=name, max_cost=dollars)
    sent = model.requests[0].body
    assert least <= (sent.get("max_tokens") or sent["max_output_tokens"]) <= most


@pytest.mark.parametrize("name", [GPT, "openai-chat/scripted"])
async def test_an_ample_budget_leaves_the_limit_to_the_provider(model, run, configure, name):
    configure("providers.openai-chat.models.scripted.price = {input = 2, output = 10}")
    model.script(say("done"))
    await run(model=name, max_cost=50)
    assert not [field for field in model.requests[0].body if field.startswith("max_")]


@pytest.mark.parametrize(("dollars", "least"), [(50, 128_000), (2, 16_000)])
async def test_children_of_a_thinking_model_ask_side_by_side(model, start, dollars, least):
    model.script(THREE, say("done"))
    model.respond(held := Held(say("helped")), when="help")
    run = await start(model=CLAUDE, max_cost=dollars)
    await until(lambda: len(requests(model, "help")) == 3)
    held.release()
    assert (await run.wait()).text == "done"
    limits = [output_limit(request) for request in requests(model, "help")]
    assert min(limits) >= least and sum(limits) * 10 / 10**6 < dollars


async def test_children_that_write_all_they_may_stay_under_the_cap(model, run):
    model.script(THREE, say("done"))
    model.respond(greedy, when="help")
    result = await run(model=CLAUDE, max_cost=2)
    assert result.status == "limit" and 1.9 < result.usage.cost_usd <= 2


@pytest.mark.parametrize(("minute", "counted"), [(60, 16_000), (0, 128_000)])
async def test_a_cut_request_counts_what_it_had_time_to_write(
    model, start, monkeypatch, minute, counted
):
    monkeypatch.setattr(budget, "USUAL_OUTPUT_SECONDS", minute)
    model.script(held := Held(say("done")))
    run = await start(model=CLAUDE, max_cost=50)
    await held.reached()
    await until(lambda: minute or "_count_on" not in repr(asyncio.all_tasks()))
    await run.stop()
    held.release()
    assert (await run.wait()).usage.output_tokens == counted


async def test_a_refused_request_frees_its_reservation(model, runner, run):
    model.script(fail(401), say("done").with_usage(100, 10))
    assert (await run(max_tokens=5000)).status == "failed"
    assert (await (await runner.resume("s")).wait()).usage == treadle.Usage(100, 0, 10)


async def test_a_cost_limit_needs_a_price(start):
    with pytest.raises(treadle.UsageError, match="needs a price") as refusal:
        await start(max_cost=1)
    assert '[providers.openai-chat.models."scripted"]' in str(refusal.value)


async def test_a_reset_time_means_waiting_for_every_session(model, start):
    model.script(fail(429, headers={"Retry-After": "7200"}), say("done"))
    first = await start()
    assert (await next_event(first, "retrying"))["seconds"] == 7200
    second = await start(session="other")
    assert "Waiting" in (await next_event(second, "notice"))["text"]
    await asyncio.gather(first.stop(), second.stop())
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    "fault",
    [
        fail(500, headers={"Retry-After": "0"}, times=7),
        fail(429, headers={"Retry-After": "7200"}),
        fail(429, code="insufficient_quota"),
    ],
)
async def test_a_fallback_takes_over_from_a_model_that_cannot_go_on(model, start, fault):
    model.script(fault, say("done"))
    run = await start(fallbacks=["openai-chat/spare"])
    assert (await run.wait()).text == "done"
    assert model.requests[-1].body["model"] == "spare"
    assert len(await events(run, "settings_changed")) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("others", "left", "room"),
    [(0, 64, (64, None)), (0, 63, (0, "tokens")), (1, 4000, (4000, None)), (1, 3999, (0, None))],
)
async def test_the_least_output_that_is_reserved(runner, others, left, room):
    db, limits = runner._runtime.db, Limits(tokens=100 + others + left)
    root = RunSettings("/", "m", grant=Grant(limits=limits))

    def reserve(tx):
        if others:
            spend.reserve(tx, "a", db.holder, spend.Charge("b", "s", "/", "m", Usage(others)))
        wanted = spend.Charge("b", "s", "/", "m", Usage(100, output_tokens=16_000))
        return budget._reserve_what_fits(tx, "b", db.holder, wanted, root, None, ModelInfo())

    assert await db.write(reserve) == room


@pytest.mark.slow
async def test_the_most_output_that_is_reserved(results_of, model):
    await results_of(call("ls"), max_tokens=10**6)
    assert output_limit(model.requests[0]) == 16_000
