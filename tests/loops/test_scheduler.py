import asyncio
import hmac
import json
import sys
import time

import pytest

from tests.loops.conftest import firing, outcomes_become
from tests.undo.support import eventually
from treadle import slash
from treadle.app.wiring import open_runtime
from treadle.inbox import items, notifications
from treadle.loops import queries, queue, tables, triggers
from treadle.loops.definition import FileWatch, Loop, McpWatch, Webhook
from treadle.loops.schedule import At, parse_time
from treadle.loops.scheduler import retry_at_caps
from treadle.testing import call, say


def signed(body, delivery, secret=b"secret"):
    signature = "sha256=" + hmac.new(secret, body, "sha256").hexdigest()
    return {"X-Hub-Signature-256": signature, "X-GitHub-Delivery": delivery}


async def test_two_daemons_catch_up_once_beside_a_broken_loop(runtime, model, add):
    await add("broken")
    await add()
    await runtime.db.write(tables.update_loop, "broken", definition=b"{")
    model.script(say("done"))
    later = time.time() + 3.5 * 3600
    async with (
        open_runtime() as other,
        firing(runtime, lambda: later),
        firing(other, lambda: later),
    ):
        await outcomes_become(runtime, "completed")
        await outcomes_become(runtime, "failed", name="broken")
    assert (await queries.history(runtime, "watch"))[0].missed == 2 and len(model.requests) == 1


@pytest.mark.parametrize(("overlap", "second"), [(None, "completed"), ("skip", "skipped")])
async def test_a_signed_delivery_lands_once(runtime, model, add, overlap, second):
    await add(trigger=Webhook("secret"), overlap=overlap)
    model.script(say("done"))
    for name, headers in [("watch", {}), ("watch", signed(b"hi", "1", b"x")), ("no", {})]:
        with pytest.raises(triggers.BadSignature):
            await triggers.fire_webhook(runtime, name, b"hi", headers)
    said = [await triggers.fire_webhook(runtime, "watch", b"hi", signed(b"hi", id)) for id in "112"]
    assert said[:2] == ["queued", "duplicate"]
    async with firing(runtime):
        await outcomes_become(runtime, second, "completed")
    assert "```\nhi\n```" in model.requests[0].first


@pytest.mark.slow
async def test_a_changed_file_fires_its_loop(runtime, model, add, project):
    await add(trigger=FileWatch(("*.py",)))
    model.script(say("done"))
    async with firing(runtime), asyncio.timeout(20):
        while not model.requests:
            for name in ("a.py", "b.txt"):
                (project / name).write_text(str(time.time()))
            await asyncio.sleep(1)
    assert "```\na.py\n```" in model.requests[0].first


async def test_a_loop_waits_for_the_person_in_its_conversation(runtime, runner, model, add, run):
    model.script(call("ask", question="which?"), say("mine"), say("the loop's"))
    (question,) = (await run()).questions
    await add(session="s", trigger=Webhook("secret"))
    await triggers.fire_webhook(runtime, "watch", b"", signed(b"", "1"))
    async with firing(runtime):
        await outcomes_become(runtime, "checking")
        await items.answer(runtime, question.id, "that")
        assert (await (await runner.resume("s")).wait()).text == "mine"
        await outcomes_become(runtime, "completed")
    assert (await queries.history(runtime, "watch"))[0].text == "the loop's"


async def test_each_item_is_announced_once(runtime, model, add, fire, configure, home):
    configure('notify.command = "cat >> told"')
    await add()
    model.script(call("report", key="k", text="t"), say("done"))
    for _ in range(2):
        await fire()
        await asyncio.gather(notifications.announce(runtime), notifications.announce(runtime))
    (item,) = await items.items(runtime)
    await runtime.job_client.job(f"notify-{item.id}").wait()
    assert [json.loads(line)["key"] for line in (home / "told").read_text().splitlines()] == ["k"]


async def test_failed_notifications_raise_one_alert(runtime, model, add, fire, configure):
    configure('notify.command = "echo no route; exit 1"')
    await add()
    model.script(call("report", key="k", text="t"), say("done"))
    await fire()
    assert [await notifications.announce(runtime) for _ in range(3)] == [True, True, False]
    (alert,) = [item for item in await items.items(runtime) if item.kind == "alert"]
    assert "not delivered: exit status 1 no route" in alert.text


async def test_a_single_time_fires_once_and_its_finding_is_announced(
    runtime, model, add, configure, home
):
    configure('notify.command = "cat >> told"')
    at = parse_time("2h", None, time.time())
    await add(trigger=At(at))
    model.script(call("report", key="k", text="t"), say("done"))
    async with firing(runtime, lambda: at + 1), asyncio.TaskGroup() as tasks:
        announcing = tasks.create_task(notifications.keep_announcing(runtime))
        await outcomes_become(runtime, "completed")
        await eventually((home / "told").exists)
        announcing.cancel()
    assert (await queries.status(runtime, "watch")).status == "done"


async def test_a_finding_is_claimed_from_the_terminal_ui(runtime, model, add, fire, project):
    await add()
    model.script(call("report", key="k", text="the tap drips"), say("done"))
    await fire()
    (item,) = await items.items(runtime)
    context = slash.CommandContext(runtime, project)
    await slash.submit(context, f"/inbox claim {item.id}")
    await eventually(lambda: any("the tap drips" in request.first for request in model.requests))
    assert (await context.row()).title == "the tap drips"
    assert await items.items(runtime) == []


async def test_a_new_day_retries_a_run_at_a_cap(runtime, run, configure):
    price = "providers.openai-chat.models.scripted.price = {input = 1, output = 1}"
    configure(f"{price}\nbudget.daily_cost = 0.000001")
    assert (await run()).status == "limit"
    for day, still_open in (("2000-01-01", 1), ("9000-01-01", 0)):
        await runtime.db.write(retry_at_caps, day)
        assert len(await items.items(runtime)) == still_open


NOTIFYING_SERVER = """
import json, sys
def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
for message in map(json.loads, sys.stdin):
    if message["method"] == "initialize":
        about = {"capabilities": {"resources": {}}, "serverInfo": {"name": "n", "version": "1"}}
        send(id=message["id"], result={"protocolVersion": "2025-06-18", **about})
    elif message["method"] == "notifications/initialized":
        send(method="notifications/resources/list_changed")
        send(method="notifications/resources/updated", params={"uri": "build://8"})
    elif "id" in message:
        send(id=message["id"], error={"code": -32601, "message": "no such method"})
"""


@pytest.mark.slow
async def test_a_servers_notification_fires_its_loop(runtime, model, add, configure, tmp_path):
    (script := tmp_path / "server.py").write_text(NOTIFYING_SERVER)
    configure(f"[mcp.n]\ncommand = '{sys.executable}'\nargs = ['{script}']")
    await add(trigger=McpWatch("n"))
    model.script(say("done"))
    async with firing(runtime):
        await outcomes_become(runtime, "completed")
    assert "build://8" in model.requests[0].first


@pytest.mark.slow
async def test_a_loops_queue_and_history(runtime, add):
    await add(trigger=Webhook(), overlap="queue")
    loop = Loop(name="watch", prompt="p", cwd="/", trigger=Webhook(), overlap="queue")

    def arrive(tx, key, now=0):
        firing = queue.new_firing("watch", "webhook", str(key), now)
        return (arrived := queue.enqueue(tx, loop, firing)) and arrived.outcome

    def fill(tx):
        assert [arrive(tx, key) for key in range(101)] == ["queued"] * 100 + ["skipped"]
        # A repeat is known for as long as the skipped firing is remembered.
        assert arrive(tx, 100, 30 * 86_400) is None
        assert arrive(tx, 100, 30 * 86_400 + 1) == "skipped"
        assert len(tables.open_firings(tx, "watch")) == 100

    await runtime.db.write(fill)
