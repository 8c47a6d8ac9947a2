"""The real libraries and a real daemon, against each stand-in."""

import asyncio
import json
import sys

import pytest
from aiohttp import web

from tests.bots.stand_ins import until
from tests.harness import PATIENCE
from tests.store.support import copies
from treadle.bots import layout, tables
from treadle.testing import bash, call, fail, say

slow = pytest.mark.slow


async def write(service, text, **options):
    await service.deliver(service.message(text, **options))


async def drained(service):
    """Messages keep their order, so whatever was due has come once this reply has."""
    before = len(service.shown)
    await write(service, "/answer")
    await until(lambda: "Write /answer QUESTION TEXT." in service.texts[before:])


async def restart(daemon, service, **env):
    await daemon.down()
    await until(lambda: getattr(service, "socket", None) is None)
    await daemon.up(**env)


async def forget_updates(daemon):
    """As if the daemon had died between each act and its record."""
    query = "DELETE FROM chat_outbox WHERE key LIKE 'telegram:%' OR key LIKE 'lark:%'"
    await daemon.runtime.db.write(lambda tx: tx.run(query))


def reasons(caplog):
    return " ".join(getattr(record, "reason", "") for record in caplog.records)


async def test_the_manager_answers_each_message_once_across_a_restart(daemon, service, model):
    marked = "*one* <at user_id='all'></at> @all https://example.invalid 😀"
    model.script(say(marked), say("two"))
    first, second = service.message("hello"), service.message("again")
    await service.deliver(first)
    await service.deliver(first)
    shown = await service.shows("one")
    assert (shown.to, shown.text) == (service.owner, marked)
    assert service.is_plain(shown)
    await service.deliver(second)
    await service.shows("two")
    await drained(service)
    await restart(daemon, service)
    await service.deliver(first)
    await service.deliver(second)
    await drained(service)
    assert [text for text in service.texts if "/answer" not in text] == [marked, "two"]
    assert (await daemon.reaches("completed", "manager"))["text"] == "two"
    assert len(model.requests) == 2
    assert "task_create" in str(model.requests[0].tools)
    assert (await daemon.get("/api/sessions/manager"))["cwd"] == str(
        daemon.runtime.home / "manager"
    )


@slow
async def test_a_crash_before_an_update_is_recorded_does_not_repeat_it(daemon, service, model):
    model.script(say("one"), say("two"), say("three"))
    await write(service, "hello")
    await service.shows("one")
    await service.deliver(update := service.message("again"))
    await service.shows("two")
    await forget_updates(daemon)
    await service.deliver(update)
    await write(service, "last")
    await service.shows("three")
    assert model.requests[-1].text.count("again") == 1


async def test_only_an_allowed_sender_presses_a_button(daemon, service, model, project):
    model.script(bash("echo ran >> effects"), say("done"))
    await daemon.start(mode="ask")
    await write(service, "/use s")
    asked = await service.shows("echo ran >> effects")
    await service.deliver(service.press(asked.buttons["allow"], service.stranger))
    await write(service, "/stop", sender=service.stranger)
    await write(service, "/stop", group=True)
    await write(service, "/answer q deny")
    await service.shows("q is not open")
    assert (await daemon.reaches("waiting"))["questions"]
    await service.deliver(service.press(asked.buttons["allow"]))
    await service.shows("done")
    await service.deliver(service.press(asked.buttons["allow"]))
    await service.shows(f"{asked.text.split()[0]} is not open")
    assert (project / "effects").read_text() == "ran\n"
    assert {each.to for each in service.shown} == {service.owner}


@slow
async def test_an_empty_list_admits_nobody_as_soon_as_it_is_saved(
    daemon, service, configure, caplog
):
    await drained(service)
    old = getattr(service, "socket", None)
    configure(service.config([]))
    await until(lambda: any(getattr(r, "allowed", None) == 0 for r in caplog.records))
    await until(lambda: old is None or service.socket not in (old, None))
    await write(service, "hello")
    assert [r.sender for r in caplog.records if hasattr(r, "sender")] == [service.owner]
    assert await daemon.get("/api/sessions") == []


@slow
async def test_a_session_from_a_terminal_goes_on_in_the_daemon(daemon, service, model, run):
    model.script(say("old"), call("ask", question="Which?"), say("new"))
    await run()
    await write(service, "/use nothing")
    await service.shows("there is no session")
    await write(service, "/use s")
    await write(service, "more")
    id = (await service.shows("Which?")).text.split()[0]
    await write(service, f"/answer {id} the  second")
    await service.shows("new")
    assert "the  second" in model.last_tool_result
    assert "old" not in service.texts


@slow
async def test_stop_ends_the_run(daemon, service, model):
    model.script(bash("sleep 60"))
    await daemon.start()
    await write(service, "/use s")
    await write(service, "/stop")
    await service.shows("The run has stopped.")


@slow
@pytest.mark.parametrize("service", ["telegram"], indirect=True)
async def test_a_stop_that_comes_again_after_a_crash_spares_the_next_run(daemon, service, model):
    model.script(call("ask", question="First?"), call("ask", question="Second?"))
    await daemon.start()
    await write(service, "/use s")
    await service.shows("First?")
    await service.deliver(stop := service.message("/stop"))
    await write(service, "go on")
    await service.shows("Second?")
    await forget_updates(daemon)
    await service.deliver(stop)
    assert (await daemon.get("/api/sessions/s"))["status"] == "waiting"


@slow
@pytest.mark.parametrize("service", ["telegram"], indirect=True)
async def test_a_run_goes_on_after_a_crash_that_followed_its_answer(
    daemon, service, model, run, runner
):
    model.script(call("ask", question="Which?", options=["this"]), say("done"))
    await run()
    await write(service, "/use s")
    asked = await service.shows("Which?")
    await runner.session("s").answer("this")
    await service.deliver(service.press(asked.buttons["this"]))
    await service.shows("done")


@slow
@pytest.mark.parametrize("service", ["telegram"], indirect=True)
async def test_stop_never_reaches_a_session_with_a_longer_name(daemon, service, model, run):
    model.script(call("ask", question="Which?"))
    await run(session="manager-notes")
    await write(service, "/stop")
    await service.shows("manager is not running")
    assert (await daemon.get("/api/sessions/manager-notes"))["status"] == "waiting"


@slow
@pytest.mark.parametrize("service", ["lark"], indirect=True)
async def test_a_message_that_is_still_being_sent_is_not_dropped(daemon, service):
    busy = web.json_response({"code": 230049, "msg": "The message is being sent."}, status=400)
    service.refuse = lambda text: busy if len(service.attempts) == 1 else None
    await drained(service)


@slow
async def test_a_long_approval_has_its_buttons_after_all_of_it(daemon, service, model):
    model.script(call("write", path="a", content='"😀\\\n' * 1500))
    await daemon.start(mode="ask")
    await write(service, "/use s")
    await until(lambda: service.shown and service.shown[-1].buttons)
    parts = [each for each in service.shown if each.text.startswith("[")]
    assert len(parts) > 1 and not any(part.buttons for part in parts[:-1])
    assert "".join(part.text for part in parts).count('+"😀\\') == 1500


@slow
async def test_no_buttons_follow_a_part_that_was_refused(daemon, service, model, caplog):
    service.refuse = lambda text: service.rejected() if text.startswith("[2/") else None
    model.script(bash("touch a # " + "x" * 9000))
    await daemon.start(mode="ask")
    await write(service, "/use s")
    await until(lambda: "refused" in reasons(caplog).lower())
    await drained(service)
    assert not any(each.buttons for each in service.shown)


async def test_an_approval_that_does_not_fit_can_only_be_denied(daemon, service, model, project):
    model.script(call("write", path="a", content="line\n" * 10_000), say("left alone"))
    await daemon.start(mode="ask")
    await write(service, "/use s")
    asked = await service.shows("too long to show")
    assert list(asked.buttons) == ["deny"] and "line" not in asked.text
    await write(service, f"/answer {asked.text.split()[0]} allow")
    await service.deliver(service.press(asked.buttons["deny"]))
    await service.shows("left alone")
    assert not (project / "a").exists()


@slow
async def test_a_restart_goes_on_from_the_part_that_failed(daemon, service, model):
    answer = '\x01"😀' * 3000
    service.refuse = lambda text: web.Response(status=502) if text.startswith("[2/") else None
    model.script(say(answer))
    await write(service, "hello")
    await until(lambda: len(service.attempts) > 2)
    await daemon.down()
    service.refuse = lambda text: None
    await restart(daemon, service)
    await drained(service)
    assert "".join(text.partition("\n")[2] for text in service.texts[:-1]) == answer


@slow
async def test_a_question_settled_during_an_outage_is_not_sent(daemon, service, model):
    service.refuse = lambda text: web.Response(status=502)
    model.script(call("ask", question="Which?"), say("done"))
    await daemon.start()
    await write(service, "/use s")
    id = (await daemon.reaches("waiting"))["questions"][0]["id"]
    peer = tables.Peer(type(service).__name__.lower(), service.owner)
    while not await daemon.runtime.db.read(tables.is_used, peer, id):
        await daemon.runtime.store_changed.wait(0.05)
    await daemon.post("/api/sessions/s/answer", answer="this")
    service.refuse = lambda text: None
    await service.shows("done")
    assert service.texts == ["Talking to s.", "done"]


@slow
@pytest.mark.filterwarnings("ignore:.*retry_after")
async def test_it_waits_as_long_as_it_is_told_to(daemon, service):
    service.refuse = lambda text: service.throttled(1) if len(service.attempts) == 1 else None
    await drained(service)
    first, second = service.attempts
    assert second - first >= 1


@slow
async def test_a_command_does_not_get_the_secret(daemon, service, model):
    model.script(bash(f"echo [${service.variable}]"), say("done"))
    await daemon.start()
    await daemon.reaches("completed")
    assert "[]" in model.last_tool_result


@slow
async def test_a_wrong_secret_is_reported_without_itself(daemon, service, caplog):
    await restart(daemon, service, **{service.variable: "1:wrong-secret"})
    await until(lambda: reasons(caplog).strip())
    assert "wrong-secret" not in reasons(caplog) + caplog.text
    assert await daemon.get("/healthz") == {"status": "ok"}


@slow
async def test_a_missing_extra_is_named(daemon, service, caplog, monkeypatch):
    name = type(service).__name__.lower()
    await drained(service)
    monkeypatch.delitem(sys.modules, f"treadle.bots.{name}")
    monkeypatch.setitem(sys.modules, {"lark": "lark_oapi"}.get(name, name), None)
    await restart(daemon, service)
    await until(lambda: f"Install Treadle with its `{name}` extra" in reasons(caplog))


@slow
@pytest.mark.parametrize("service", ["lark"], indirect=True)
async def test_a_dropped_connection_is_made_again(daemon, service):
    await drained(service)
    await service.socket.close()
    service.socket = None
    await drained(service)


@slow
@pytest.mark.parametrize("service", ["telegram"], indirect=True)
async def test_a_real_daemon_is_killed_and_the_answer_still_comes_once(
    service, model, configure, monkeypatch
):
    monkeypatch.setenv("TREADLE_MODEL", model.name)
    monkeypatch.setenv("TREADLE_BASE_URL", model.url)
    configure(service.config([service.owner]))
    model.script(say("the answer"))
    command = (sys.executable, "-m", "treadle", "serve", "--port", "0")
    service.refuse = lambda text: web.Response(status=502)
    first = await asyncio.create_subprocess_exec(*command)
    try:
        await service.deliver(update := service.message("hello"))
        await until(lambda: service.attempts)
    finally:
        first.kill()
        await first.wait()
    service.refuse = lambda text: None
    second = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.PIPE)
    try:
        await service.deliver(update)
        await drained(service)
    finally:
        second.terminate()
        _, logged = await asyncio.wait_for(second.communicate(), PATIENCE)
    assert service.texts[:-1] == ["the answer"]
    assert service.secret not in logged.decode()
    assert {json.loads(line)["level"] for line in logged.splitlines()} == {"info"}


async def test_a_run_that_fails_is_told_once_whoever_started_it(daemon, service, model):
    model.script(fail(401, "the manager's fault"))
    model.script(fail(401, "the other's fault"), when="<other>")
    await write(service, "hello")
    await service.shows("the manager's fault")
    await daemon.start("<other>")
    assert "treadle inbox resume" in (await service.shows("the other's fault")).text
    await drained(service)
    assert sum("'s fault" in text for text in service.texts) == 2


@pytest.mark.slow
async def test_chat_lists_ten_sessions_and_cuts_an_answer(daemon, service, model, run):
    units = {"Telegram": 4096, "Lark": 3000}[type(service).__name__]
    most = 8 * (units - layout.MARGIN_UNITS)
    # These take the most bytes in a card.
    model.script(say("ok"), say("\x01" * (most - 1) + "!"), say("😀" * (most // 2) + "?"))
    await run(context_window=10**6)
    await daemon.runtime.db.write(copies, 11)
    await write(service, "/sessions")
    listed = (await service.shows("old1x")).text
    assert "old9x" in listed and "old10x" not in listed
    await write(service, "/use s")
    await write(service, "whole")
    assert (await service.shows("[8/8]")).text.endswith("!")
    await write(service, "cut")
    assert (await service.shows("Cut here")).text.startswith("[8/8]")
    assert "".join(service.texts).count("😀") == most // 2
    assert max(len(text.encode("utf-16-le")) for text in service.texts) <= 2 * units
