import asyncio

import pytest

import treadle
from tests.undo.support import Held, after, events, eventually, next_event, set_bash, user_texts
from treadle.runtime.feature import Feature
from treadle.testing import bash, call, fail, say


async def test_steers_are_read_at_the_next_safe_point_in_order(model, start):
    model.script(held := Held(call("ls")), say("done"))
    run = await start()
    await held.reached()
    for text in ("one", "two", "three"):
        assert await run.send(text)
    held.release()
    assert (await run.wait()).text == "done"
    last = model.requests[-1]
    assert [message.role for message in last.messages][-2:] == ["tool", "user"]
    assert user_texts(last) == ["go", "one\n\ntwo\n\nthree"]


async def test_a_message_for_afterwards_waits_for_the_work_and_its_jobs(model, start, project):
    job = bash(after("open"), background=True)
    model.script(held := Held(job), say("waiting"), say("first"), say("second"))
    run = await start()
    await held.reached()
    await run.send("later", after=True)
    held.release()
    await eventually(lambda: len(model.requests) == 2)
    (project / "open").touch()
    assert (await run.wait()).text == "second"
    assert ["later" in user_texts(request) for request in model.requests] == [0, 0, 0, 1]


async def test_a_key_lands_once_and_an_unread_message_can_be_taken_back(model, start):
    model.script(held := Held(say("first")), say("done"))
    run = await start()
    await held.reached()
    assert all(await asyncio.gather(*(run.send("once", key="k") for _ in range(3))))
    mistake = await run.send("mistake")
    assert await run.withdraw(mistake.key)
    assert "taken back" in (await run.send("mistake", key=mistake.key)).reason
    held.release()
    await run.wait()
    assert user_texts(model.requests[-1]) == ["go", "once"]
    assert not await run.withdraw("k")


async def test_a_message_that_cannot_be_stored_is_rejected_with_the_reason(model, runner, run):
    model.script(say("done"))
    await run()
    assert "empty" in (await runner.session("s").send(" ")).reason
    assert "printable" in (await runner.session("s").send("x", key="a\nb")).reason
    assert "no session" in (await runner.session("other").send("x")).reason


async def test_an_idle_session_keeps_a_message_for_a_resume_or_the_next_run(model, runner, run):
    model.script(say("first"), say("second"), say("third"))
    await run()
    await runner.session("s").send("more")
    assert (await (await runner.resume("s")).wait()).text == "second"
    await runner.session("s").send("note")
    await run("again")
    assert user_texts(model.requests[-1]) == ["go", "more", "note\n\nagain"]


async def test_a_message_in_the_last_moment_of_a_run_keeps_it_going(model, runner, run):
    class Late(Feature):
        async def at_ending(self, status):
            await runner.session("s").send("wait!", key="late")

    usual = runner._runtime.features
    runner._runtime.features = lambda session: [*usual(session), Late(session)]
    model.script(say("first"), say("heard"))
    assert (await run()).text == "heard"


async def test_a_steer_moves_a_slow_command_to_the_background(model, start, project, monkeypatch):
    set_bash(monkeypatch, steer_after_seconds=0)
    model.script(bash(after("open", "echo built >> effects")), say("heard"), say("done"))
    run = await start()
    await next_event(run, "intent")
    await run.send("status?")
    await eventually(lambda: len(model.requests) == 2)
    assert "background as job c1" in model.last_tool_result
    (project / "open").touch()
    assert (await run.wait()).text == "done"
    assert (project / "effects").read_text() == "built\n"


async def test_stop_is_idempotent_and_spares_the_next_run(model, start):
    model.script(held := Held(say("done")))
    first = await start()
    await held.reached()
    await asyncio.gather(first.stop(), first.stop())
    assert (await first.wait()).status == "stopped"
    assert len(await events(first, "run_ended")) == 1
    second = await start("again")
    await first.stop()
    held.release()
    assert (await second.wait()).status == "completed"
    assert (await first.wait()).status == "stopped"


async def test_a_stop_sent_to_a_run_that_has_just_ended_does_nothing(model, runner, start, run):
    model.script(say("first"), say("second"))
    first = await start()
    await first.wait()
    await first.stop()
    await runner.session("s").stop()
    assert (await first.wait()).status == "completed"
    assert (await run("again")).text == "second"


@pytest.mark.parametrize("last", [say("done"), call("ask", question="?"), fail(401, times=99)])
async def test_a_stop_at_any_moment_leaves_one_ending(model, runner, start, last):
    model.script(call("ls"), last)

    async def trial(seen):
        run = await start(session=f"s{seen}")
        async for record in run:
            if (record.seq or 0) >= seen:
                break
        await run.stop()
        (ending,) = await events(run, "run_ended")
        assert (await run.wait()).status == ending["status"]

    for seen in range(1, 8):
        await trial(seen)
    assert model.refusals == []


async def test_each_request_is_counted_once_in_its_own_run(model, runner, run):
    replies = [call("ask", question="?"), say("first"), say("second")]
    model.script(*(reply.with_usage(100, 10, cached_tokens=40) for reply in replies))
    await run()
    await runner.session("s").answer("yes")
    assert (await (await runner.resume("s")).wait()).usage == treadle.Usage(200, 80, 20)
    assert (await run("again")).usage == treadle.Usage(100, 40, 10)


async def test_closing_a_runner_finishes_whatever_its_runs_wait_for(model, project):
    model.script(call("agent", task="help") + bash(after("open")), when="go")
    model.script(bash("true", background=True), call("job", action="wait"), when="help")
    model.respond(lambda request: call("ls"), when="help")
    for seen in range(1, 9):
        async with treadle.Runner() as runner:
            run = await runner.start(
                "go", model=model.name, base_url=model.url, cwd=project, mode="full"
            )
            records = aiter(run)
            for _ in range(2 * seen):
                await anext(records)
            await records.aclose()
        assert (await run.wait()).status == "interrupted"
