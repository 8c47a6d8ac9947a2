import asyncio
import threading

import pytest

from treadle.core.errors import UsageError
from treadle.core.mail import Change
from treadle.runtime import child_runs
from treadle.sessions import children, steer
from treadle.sessions.change import adjust
from treadle.store import mailbox, sessions
from treadle.testing import bash, call, say


@pytest.mark.slow
async def test_a_run_in_another_runner_takes_a_new_model_and_keeps_it(user, other, model, gate):
    model.script(bash(gate.command), say("done"), say("again"))
    await user.type("go")
    await user.until(gate.reached)
    await other.type(f"/resume {user.context.session}")
    await other.type("/model openai-chat/second")
    await other.type("/think HIGH")
    gate.open()
    await user.settled()
    await user.chat("more")
    sent = [(each.body["model"], each.body.get("reasoning_effort")) for each in model.requests]
    assert sent[1:] == [("second", "high")] * 2 and sent[0][0] != "second"


async def test_a_choice_beats_the_config_and_lasts_into_a_new_session(user, model, configure):
    configure('think = "low"\n')
    model.respond(lambda request: say("ok"))
    await user.chat("one")
    await user.type("/think default")
    await user.type("/model openai-chat/second")
    await user.chat("two")
    await user.type("/new")
    await user.chat("three")
    assert [each.body.get("reasoning_effort") for each in model.requests] == ["low", None, None]
    assert [each.body["model"] for each in model.requests[1:]] == ["second"] * 2


async def test_a_choice_that_cannot_work_changes_nothing(user, model):
    model.script(say("ok"))
    before, options = (await user.chat("go")).settings, dict(user.context.options)
    for typed, said in {
        "/model anthropic/claude": "no API key",
        "/model nowhere/x": "no provider",
        "/mode ful": "Did you mean full",
        "/tier gold": "Choose from",
    }.items():
        with pytest.raises(UsageError, match=said):
            await user.type(typed)
    assert (await user.context.row()).settings == before and user.context.options == options


@pytest.mark.parametrize(
    ("provider", "tier", "field", "value"),
    [
        ("openai", "standard", "service_tier", "default"),
        ("openai-chat", "flex", "service_tier", "flex"),
        ("anthropic", "priority", "service_tier", "auto"),
        ("google", "priority", "serviceTier", "priority"),
    ],
)
@pytest.mark.slow
async def test_the_tier_is_sent_as_each_api_names_it(user, model, provider, tier, field, value):
    model.respond(lambda request: say("ok"))
    await user.type(f"/model {provider}/scripted {model.url}")
    await user.chat("one")
    await user.type(f"/tier {tier}")
    await user.chat("two")
    assert [each.body.get(field) for each in model.requests] == [None, value]
    await user.type(f"/model ollama/other {model.url}")
    assert (await user.context.next_settings()).tier is None


async def test_a_parked_run_is_tightened_and_an_approval_no_longer_helps(user, model, project):
    model.script(call("write", path="a", content="x"), say("done"))
    await user.type("/mode ask")
    assert (await user.chat("go")).status == "waiting"
    await user.type("/mode read-only")
    row = await user.context.row()
    assert (row.status, row.settings.grant.mode) == ("waiting", "read-only")
    await steer.answer(user.context.runtime, row.id, "allow", None)
    await (await user.context.runtime.adopt(row.id, user.context.environment())).left()
    assert not (project / "a").exists() and len(model.requests) == 2


@pytest.mark.slow
async def test_a_change_that_a_dead_runner_left_unread_is_not_lost(user, model, gate, project):
    model.script(bash(gate.command), call("write", path="a", content="x"), say("done"))
    await user.type("go")
    await user.until(gate.reached)
    user.context.runtime.drivers[user.context.session].let_go()
    await user.settled()
    await user.context.runtime.db.write(
        mailbox.post, user.context.session, Change(mode="read-only")
    )
    gate.open()
    assert (await user.chat("on")).status == "completed"
    assert not (project / "a").exists()


@pytest.mark.parametrize("typed", ["/mode read-only", "/plan"])
async def test_a_tightened_mode_binds_a_child_that_is_running(user, model, project, typed):
    asked, go_on = threading.Event(), threading.Event()

    def child(request):
        asked.set()
        go_on.wait(30)
        return say("gave up") if request.step else call("write", path="a", content="x")

    model.script(call("agent", task="the child's task"), say("done"), when="parent")
    model.respond(child, when="child's")
    await user.type("parent")
    await user.until(asked.is_set)
    await user.type(typed)
    go_on.set()
    assert (await user.settled()).status == "completed"
    assert not (project / "a").exists()
    assert any("gave up" in result for result in model.requests[-1].tool_results)


async def test_a_child_cannot_be_given_more_than_it_has(user, model):
    model.script(call("agent", task="the child's task", read_only=True), say("ok"), when="parent")
    model.script(say("ok"), when="child's")
    row = await user.chat("parent")
    child = (await user.context.runtime.db.read(sessions.tree, row.id))[1]
    await user.type(f"/resume {child.id}")
    for typed in ("/mode full", "/plan off"):
        with pytest.raises(UsageError, match="only be tightened"):
            await user.type(typed)


async def test_an_accepted_plan_is_not_asked_for_again(user, model):
    model.script(call("submit_plan", plan="do it"), say("done"), say("next"))
    assert (await user.chat("/plan tidy up")).status == "waiting"
    assert "plan, then full" in (await user.type("/mode")).text
    await steer.answer(user.context.runtime, user.context.session, "allow", None)
    await (
        await user.context.runtime.adopt(user.context.session, user.context.environment())
    ).left()
    await user.chat("more")
    first, second, third = model.requests
    assert "You are in plan mode" in first.system
    assert "no longer hold" in second.last and "- You are in plan mode" in second.last
    assert third.last == "more"


async def test_a_change_that_races_the_ending_is_never_left_in_the_mailbox(user, model):
    model.respond(lambda request: say("ok"))
    for level in ("low", "high") * 4:
        await user.type("go")
        await user.type(f"/think {level}")
        row = await user.settled()
        assert (row.status, row.settings.think) == ("completed", level)
        assert not await user.context.runtime.db.read(mailbox.pending, row.id)


@pytest.mark.slow
async def test_a_child_that_starts_just_after_a_tightening_is_bound_too(user, model, gate):
    model.script(bash(gate.command), when="parent")
    model.respond(lambda request: say("ok"), when="child's")
    await user.type("parent")
    await user.until(gate.reached)
    session = user.context.runtime.drivers[user.context.session].session
    stale = children.inherited(session.state.settings)
    await user.type("/mode ask")
    job = await children.start(session, "late", "c1", "the child's task", stale)
    child = await user.context.runtime.db.read(sessions.find, child_runs.session_of(job))
    assert (stale.grant.mode, child.settings.grant.mode) == ("full", "ask")


async def test_a_cost_limit_is_not_trusted_to_standard_prices_at_priority(user, model):
    await user.type(f"/model openai/gpt-4o {model.url}")
    await user.type("/tier priority")
    user.context.options["max_cost"] = 1
    with pytest.raises(UsageError, match="priority tier"):
        await user.type("go")


async def test_another_agent_is_a_model_but_cannot_be_made_read_only(user, model, configure):
    configure('[acp.helper]\ncommand = "false"\n')
    model.script(say("ok"))
    await user.chat("go")
    await user.type("/model acp/helper")
    with pytest.raises(UsageError, match="cannot hold it"):
        await user.type("/plan")


@pytest.mark.slow
async def test_a_change_reaches_a_real_process_and_outlives_it(agent, other, model, gate, project):
    model.script(bash(gate.command), call("write", path="a", content="x"), say("done"))
    process = await asyncio.to_thread(lambda: agent.start("go").when(exists="began"))
    assert (await adjust(other.context.runtime, "s", Change(mode="read-only"))).taken
    await asyncio.to_thread(process.kill_when, exists="began")
    gate.open()
    assert (await asyncio.to_thread(agent.resume)).status == "completed"
    assert not (project / "a").exists()
