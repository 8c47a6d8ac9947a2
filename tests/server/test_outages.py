"""Runs that outlast their provider, under a daemon and in the foreground."""

import json
import socket
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import treadle
from tests.harness import until
from tests.loops.test_scheduler import signed
from tests.teams.scene import Team, make_repository, seat_of, step
from tests.undo.support import events, eventually, next_event
from treadle.core.errors import UsageError
from treadle.core.mail import Change
from treadle.inbox import items
from treadle.loops import triggers
from treadle.loops.definition import Loop, Webhook
from treadle.loops.operations import add
from treadle.loops.schedule import Every
from treadle.models import retries
from treadle.runtime import outages
from treadle.sessions.caller import CallerResources
from treadle.store import log, mailbox, sessions
from treadle.teams import operations
from treadle.testing import ScriptedModel, bash, call, fail, say

slow = pytest.mark.slow
HOUR = 3600


class Clock(outages.Clock):
    """Waiting takes no time until `limit`, where the clock stands still."""

    def __init__(self):
        self.time, self.limit = 0.0, 0.0

    def now(self):
        return self.time

    async def wait(self, signal, seconds):
        if self.time < self.limit:
            self.time = min(self.time + seconds + 0.001, self.limit)
        else:
            await signal.wait(0.01)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(outages, "clock", clock := Clock())
    monkeypatch.setattr(outages, "QUICK_SECONDS", 0)
    monkeypatch.setattr(retries, "FIRST_DELAY_SECONDS", 0.001)
    return clock


@pytest.fixture
def provider(model, clock):
    """It gives 503 until `back` is called."""
    state = SimpleNamespace(down=True)

    def flaky(reply):
        return lambda request: fail(503, "overloaded") if state.down else reply(request)

    def back():
        state.down = False
        clock.limit += HOUR

    state.flaky, state.back = flaky, back
    model.respond(flaky(lambda request: say("done")))
    return state


@pytest.fixture
def nobody():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"


async def waits(daemon, session="s"):
    def waiting(row):
        return row["status"] == "queued" and row["obstacle"]

    return await daemon.until(f"/api/sessions/{session}", waiting)


async def passes(clock, seconds):
    clock.limit = seconds
    await eventually(lambda: clock.time >= seconds)


@slow
async def test_a_wait_survives_a_restart_and_tells_the_inbox_once(
    daemon, model, provider, clock, configure, home
):
    configure('notify.command = "cat >> told; echo >> told"')
    await daemon.start()
    row = await waits(daemon)
    assert row["obstacle"].startswith("waiting for the provider") and "503" in row["obstacle"]
    for page in ("/sessions", "/sessions/s"):
        async with daemon.http.get(page) as reply:
            assert ">awaiting provider<" in await reply.text() and row["status"] == "queued"
    assert daemon.runtime.slots.free == daemon.runtime.slots.capacity
    await passes(clock, 590)
    assert await daemon.get("/api/inbox") == []
    assert 15 < len(model.requests) < 45
    await daemon.down()
    await daemon.up()
    await passes(clock, 900)
    (item,) = await daemon.until("/api/inbox", bool)
    assert (item["kind"], item["session"], item["resumable"]) == ("alert", "s", False)
    await eventually(lambda: (home / "told").exists() and "\n" in (home / "told").read_text())
    (delayed,) = (await daemon.get("/api/report"))["delayed"]
    assert "503" in delayed["text"]
    await daemon.down()
    await daemon.up()
    await passes(clock, 1500)
    assert [each["id"] for each in await daemon.get("/api/inbox")] == [item["id"]]

    provider.back()
    await daemon.reaches("completed")
    assert await daemon.get("/api/inbox") == []
    assert (await daemon.get("/api/sessions/s"))["obstacle"] is None
    assert (home / "told").read_text().count(item["id"]) == 1


@slow
async def test_after_a_day_the_run_fails_and_the_inbox_resumes_it(daemon, provider, clock):
    clock.limit = 30 * HOUR
    await daemon.start()
    assert "still so after 24 hours" in (await daemon.reaches("failed"))["text"]
    assert 24 * HOUR - 5 <= clock.time < 24 * HOUR + 5
    (item,) = await daemon.get("/api/inbox")
    provider.back()
    assert await daemon.post(f"/api/inbox/{item['id']}/resume") == {"id": "s"}
    await daemon.reaches("completed")
    assert await daemon.get("/api/inbox") == []


@slow
@pytest.mark.parametrize(
    "first", [fail(401), call("give_up", reason="no way")], ids=["key", "gave up"]
)
async def test_any_failure_reaches_the_inbox_with_a_way_on(daemon, model, first):
    model.script(first, say("done"))
    await daemon.start()
    await daemon.reaches("failed")
    (item,) = await daemon.get("/api/inbox")
    assert item["resumable"] and f"treadle inbox resume {item['id']}" in item["text"]
    async with daemon.http.get("/") as page:
        assert f"/api/inbox/{item['id']}/resume" in await page.text()
    await daemon.post(f"/api/inbox/{item['id']}/resume")
    await daemon.reaches("completed", text="done")
    assert await daemon.get("/api/inbox") == []


async def test_a_failure_in_the_foreground_stays_out_of_the_inbox(run, runner, model):
    model.script(fail(401))
    assert (await run()).status == "failed"
    assert await items.items(runner._runtime) == []


async def test_a_steer_and_a_stop_end_the_delay(daemon, model, provider):
    await daemon.start()
    await waits(daemon)
    await daemon.post("/api/sessions/s/messages", text="and this")
    await eventually(lambda: "and this" in model.requests[-1].last)
    await daemon.post("/api/sessions/s/stop")
    await daemon.reaches("stopped")
    assert (await daemon.get("/api/sessions/s"))["obstacle"] is None


@pytest.mark.parametrize("fault", [fail(503), fail(429, headers={"Retry-After": "7200"})])
async def test_a_change_of_model_ends_the_delay(start, runner, model, fault):
    model.respond(lambda r: say("done") if r.body["model"] == "other" else fault)
    going = await start()
    await next_event(going, "retrying")
    await runner._runtime.db.write(mailbox.post, "s", Change(model="openai-chat/other"))
    assert (await going.wait()).text == "done"


async def test_a_childs_wait_holds_no_slot_and_stops_the_roots_clock(daemon, model, provider):
    model.script(call("agent", task="<child>"), say("waiting"), say("all done"), when="<root>")
    await daemon.start("<root>", options={"max_tokens": 1_000_000})
    await waits(daemon)
    db, slots = daemon.runtime.db, daemon.runtime.slots
    await eventually(lambda: slots.free == slots.capacity)
    assert await db.read(lambda tx: tx.all("SELECT id FROM reservations")) == []
    assert (await db.read(log.load, "s")).run.parked == "queued"
    provider.back()
    await daemon.reaches("completed")
    assert [row.status for row in await db.read(sessions.tree, "s")] == ["completed"] * 2


@slow
@pytest.mark.parametrize("seat", ["planner", "a", "reviewer"])
async def test_a_team_takes_an_outage_for_no_failed_attempt(daemon, model, project, provider, seat):
    make_repository(project)
    team = Team(model)
    team.steps = [step("a")]
    down = provider.flaky(team._reply)
    model.respond(lambda r: down(r) if seat_of(r) == seat else team._reply(r))
    options = {"model": model.name, "base_url": model.url}
    await operations.start(
        daemon.runtime, "the goal", "s", project, options, CallerResources(detached=True)
    )
    await waits(daemon)
    provider.back()
    await daemon.reaches("completed")
    assert {row.run for row in await daemon.runtime.db.read(sessions.tree, "s")} <= {1, 2}
    assert len(team.briefings()) == 2


async def test_with_every_model_down_the_first_choice_is_tried_again(daemon, model, clock):
    def reply(request):
        is_back = request.body["model"] != "spare" and clock.time > 200
        return say("done") if is_back else fail(503)

    model.respond(reply)
    clock.limit = HOUR
    await daemon.start(options={"fallbacks": ["openai-chat/spare"]})
    await daemon.reaches("completed")
    assert "spare" in {request.body["model"] for request in model.requests}
    assert (await daemon.get("/api/sessions/s"))["model"] == model.name


async def test_a_network_that_is_not_up_yet_is_waited_for(daemon, nobody, clock):
    await daemon.start(base_url=nobody)
    assert "nothing is listening" in (await waits(daemon))["obstacle"]
    await passes(clock, 700)
    assert "nothing is listening" in (await daemon.until("/api/inbox", bool))[0]["text"]


async def test_a_key_that_cannot_be_had_yet_is_waited_for(
    daemon, run, model, configure, tmp_path, clock
):
    configure(f'providers.openai-chat.key_command = "cat {tmp_path}/key"')
    model.script(say("done"))
    assert "key_command exited" in (await run(session="watched")).text
    await daemon.start()
    assert "key_command exited" in (await waits(daemon))["obstacle"]
    (tmp_path / "key").write_text("a-key-at-last")
    clock.limit = HOUR
    await daemon.reaches("completed")


async def test_max_retries_is_the_whole_answer(daemon, model, provider, configure):
    configure("providers.openai-chat.max_retries = 2")
    await daemon.start()
    await daemon.reaches("failed")
    assert len(model.requests) == 3


async def test_the_foreground_retries_visibly_for_ten_minutes(start, provider, clock):
    clock.limit = HOUR
    going = await start()
    delays = [each["seconds"] for each in await events(going, "retrying")]
    result = await going.wait()
    assert result.status == "failed" and "still so after 10 minutes" in result.text
    assert 595 < sum(delays) <= 600 and delays[0] <= 1 and 45 <= max(delays) <= 60


async def test_a_wrong_address_is_named_at_once_unless_it_has_answered(
    run, model, nobody, clock, project, monkeypatch
):
    monkeypatch.setattr(outages, "QUICK_SECONDS", 4)
    clock.limit = HOUR
    with ScriptedModel() as gone:
        gone.script(say("hello"))
        async with treadle.Runner() as earlier:
            usual = {"model": gone.name, "base_url": gone.url, "cwd": project, "session": "s"}
            await (await earlier.start("hi", **usual)).wait()
    assert "nothing is listening" in (await run(base_url=nobody)).text
    assert clock.time == 0
    assert "still so after 10 minutes" in (await run(base_url=gone.url)).text


async def test_a_time_limit_runs_on_in_the_foreground(run, provider):
    assert (await run(timeout=0.3)).status == "limit"


async def test_a_run_that_the_daemon_cannot_take_up_is_in_the_inbox(
    daemon, provider, configure, monkeypatch
):
    monkeypatch.setattr("treadle.daemon.supervisor.LAST_RETRY_SECONDS", 0.05)
    await daemon.start()
    await waits(daemon)
    await daemon.down()
    configure("not a config")
    await daemon.up()
    (item,) = await daemon.until("/api/inbox", bool)
    assert "cannot go on" in item["text"]
    configure("")
    provider.back()
    await daemon.reaches("completed")
    assert await daemon.get("/api/inbox") == []


async def add_loop(daemon, model, trigger, **fields):
    options = {"model": model.name, "base_url": model.url}
    usual = {"name": "watch", "prompt": "look", "cwd": daemon.usual["cwd"], "options": options}
    await add(daemon.runtime, Loop(trigger=trigger, **usual, **fields))


async def outcomes(daemon, holds):
    path = "/api/loops/watch/history"
    return await daemon.until(path, lambda fired: holds([each["outcome"] for each in fired]))


async def test_accepted_webhooks_outlast_an_outage(daemon, model, provider, clock):
    await add_loop(daemon, model, Webhook("secret"))
    for id in "1234":
        await triggers.fire_webhook(daemon.runtime, "watch", id.encode(), signed(id.encode(), id))
    await passes(clock, 300)
    await outcomes(daemon, lambda seen: seen == ["queued"] * 4)
    provider.back()
    await outcomes(daemon, lambda seen: seen == ["completed"] * 4)
    assert await daemon.get("/api/inbox") == []


@slow
async def test_a_frequent_loop_neither_piles_up_nor_backs_off(daemon, model, provider, clock):
    clock.limit = 300
    await add_loop(daemon, model, Every(1))
    await outcomes(daemon, lambda seen: seen[-4:] == ["skipped"] * 3 + ["queued"])
    provider.back()
    await outcomes(daemon, lambda seen: seen.count("completed") > 1 and "failed" not in seen)


async def test_a_webhook_outlasts_a_pre_check_that_has_no_network(daemon, model, project, clock):
    offline = "echo 'curl: (6) Could not resolve host: example.invalid' >&2; exit 6"
    when = f"echo >> tries; test $(wc -l < tries) = 3 || {{ {offline}; }}"
    model.script(say("done"))
    clock.limit = HOUR
    await add_loop(daemon, model, Webhook("secret"), when=when)
    await triggers.fire_webhook(daemon.runtime, "watch", b"hi", signed(b"hi", "1"))
    await outcomes(daemon, lambda seen: seen == ["completed"])


@slow
@pytest.mark.parametrize("is_team", [False, True])
async def test_a_loops_run_that_gave_up_is_resumed_from_the_inbox(daemon, model, project, is_team):
    make_repository(project)
    team = Team(model)

    def reply(request):
        if not any("asks you to try again" in each.text for each in request.messages):
            return team._reply(request) if seat_of(request) == "a" else call("give_up", reason="no")
        if is_team and not any(made.name == "plan" for m in request.messages for made in m.calls):
            return call("plan", steps=[step("a", review=False)])
        return say("done")

    model.respond(reply)
    await add_loop(daemon, model, Webhook("secret"), team=is_team)
    await triggers.fire_webhook(daemon.runtime, "watch", b"hi", signed(b"hi", "1"))
    (item,) = await daemon.until("/api/inbox", bool)
    assert item["text"].startswith("A run of the loop watch has failed")
    await daemon.post(f"/api/inbox/{item['id']}/resume")
    await daemon.reaches("completed", item["session"])
    assert await daemon.get("/api/inbox") == []


async def test_a_webhook_that_gets_no_run_is_kept_in_the_inbox(daemon, model):
    await add_loop(daemon, model, Webhook("secret"), when="no-such-program")
    await triggers.fire_webhook(daemon.runtime, "watch", b"the body", signed(b"the body", "1"))
    (item,) = await daemon.until("/api/inbox", bool)
    assert "could not start a run" in item["text"] and item["evidence"] == "the body"
    with pytest.raises(UsageError, match="not a run that failed"):
        await items.prepare_resume(daemon.runtime, item["id"])


@slow
def test_the_command_line_resumes_a_failed_run_from_the_inbox(agent, model):
    model.script(bash("true"), fail(401), say("done"))
    daemon = agent.spawn("serve", "--port=0")
    daemon.when(lambda: "serving" in daemon.err)
    agent.run("go", "--detach")
    (item,) = until(lambda: json.loads(agent.cli("inbox", "--json").out))
    assert agent.cli("inbox", "resume", item["id"]).code == 0
    until(lambda: agent.cli("sessions", "--json").json[0]["status"] == "completed")
    assert agent.cli("inbox", "--json").json == []


@given(st.booleans(), st.lists(st.floats(-1e7, 1e7), max_size=30), st.floats(0, 1e6))
def test_no_jump_of_the_clock_ends_a_wait_or_stretches_a_delay(unattended, jumps, stated):
    error, wait, now = retries.Outage("transient", "down", retry_after=stated), None, 0.0
    bound = outages.UNATTENDED_SECONDS if unattended else outages.FOREGROUND_SECONDS
    for epoch, jump in enumerate(jumps):
        now += jump
        before = wait
        wait = outages.extended(wait, error, outages.OutageWait("down", unattended, now, epoch))
        assert wait.waited <= (before.waited + before.delay if before else 0)
        if (wait := outages.delayed(wait, error)) is None:
            return
        assert wait.delay > 0 and wait.waited + wait.delay <= bound + 1e-6


async def test_a_judge_that_cannot_be_asked_gives_no_verdict(daemon, model, provider):
    judge = provider.flaky(lambda request: call("verdict", passed=True, findings="seen"))
    model.respond(lambda request: judge(request) if "verdict" in request.tools else say("done"))
    await daemon.start(options={"goal": "it is done"})
    await waits(daemon)
    provider.back()
    await daemon.reaches("completed")
    assert sum("verdict" not in request.tools for request in model.requests) == 1


async def test_the_summary_after_an_overflow_is_waited_for(daemon, model, provider):
    summarise = provider.flaky(lambda request: say("the summary"))

    def reply(request):
        if not request.tools:
            return summarise(request)
        if any("the summary" in message.text for message in request.messages):
            return say("done")
        return bash("seq 2000") if request.step < 4 else fail(400, "prompt is too long")

    model.respond(reply)
    await daemon.start()
    await waits(daemon)
    provider.back()
    await daemon.reaches("completed", text="done")


async def test_a_cells_llm_calls_share_one_wait(daemon, model, provider, clock):
    cell = call("python", code="print(llm_map(['a', 'b', 'c']))")
    model.script(cell, say("all done"), when="<root>")
    await daemon.start("<root>", options={"tools": ["python"]})
    await waits(daemon)
    await passes(clock, 900)
    assert len(await daemon.until("/api/inbox", bool)) == 1
    provider.back()
    await daemon.reaches("completed")
    assert "['done', 'done', 'done']" in model.last_tool_result
    assert await daemon.get("/api/inbox") == []


@pytest.mark.slow
@pytest.mark.parametrize(("seconds", "event"), [(300, "retrying"), (301, "settings_changed")])
async def test_a_fallback_takes_over_past_five_minutes(start, model, seconds, event):
    model.script(fail(429, headers={"Retry-After": str(seconds)}), say("done"))
    going = await start(fallbacks=["openai-chat/other"])
    await next_event(going, event)
    await going.stop()
