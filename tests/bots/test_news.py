"""Findings and endings, through the real libraries and a real daemon."""

import time
from types import SimpleNamespace

import pytest
from aiohttp import web
from msgspec.structs import replace

from tests.bots.stand_ins import until
from tests.bots.test_bridge import drained, restart
from tests.workspace.support import commit
from treadle.bots import news
from treadle.loops import findings
from treadle.store.findings import new_alert
from treadle.testing import bash, call, say

slow = pytest.mark.slow


@pytest.fixture
def clock(monkeypatch):
    """The hour turns only when the test says so."""
    clock = SimpleNamespace(now=time.time())
    monkeypatch.setattr(news, "time", SimpleNamespace(time=lambda: clock.now))
    return clock


async def find(runtime, *texts, loop="watch"):
    def file(tx):
        for text in texts:
            findings.file(tx, replace(new_alert(loop, text.upper(), text), kind="finding"))

    await runtime.db.write(file)


async def told(service, words):
    # The first look at the store may have begun before the news came.
    await drained(service)
    await drained(service)
    return [text for text in service.texts if words in text]


async def test_only_what_is_new_is_told_and_once(daemon, service, model, project):
    model.respond(lambda request: say("An answer."))
    await find(daemon.runtime, "old news")
    await daemon.start("earlier", id="early")
    await daemon.reaches("completed", "early")
    await drained(service)
    await find(daemon.runtime, "fresh news")
    await daemon.start("Port it")
    await service.shows("Port it")
    await restart(daemon, service)
    (finding,) = await told(service, " news")
    assert "fresh news" in finding and "treadle inbox claim" in finding
    (ending,) = await told(service, "An answer.")
    assert ending.startswith("s · completed: Port it\n")


@slow
async def test_what_ends_while_chat_is_down_is_told_afterwards(daemon, service, model, project):
    commit(project, {"a": "1\n"})
    await drained(service)
    service.refuse = lambda text: web.Response(status=502)
    model.script(bash("echo 2 > a"), say("Changed."))
    await daemon.start("Change it", options={"worktree": True, "until": "true"})
    await until(lambda: len(service.attempts) > 2)
    await daemon.down()
    service.refuse = lambda text: None
    await restart(daemon, service)
    (ending,) = await told(service, "Changed.")
    assert "verified · treadle/s · 1 file +1 -1" in ending
    assert "next: treadle merge s" in ending


@slow
async def test_a_run_in_the_foreground_is_not_told(daemon, service, model, run):
    await drained(service)
    model.script(say("Seen already."))
    await run()
    assert await told(service, "Seen already.") == []


@slow
async def test_a_busy_loop_is_held_to_its_allowance_and_loses_nothing(daemon, service, clock):
    await drained(service)
    for number in range(12):
        await find(daemon.runtime, f"fault {number}.")
        await drained(service)
    await find(daemon.runtime, "another loop's", loop="other")
    await service.shows("another loop's")
    await restart(daemon, service)
    assert len(await told(service, "fault ")) == news.MAX_PER_HOUR
    clock.now += news.HOUR
    await service.shows("fault 11.")
    messages = await told(service, "fault ")
    assert len(messages) == news.MAX_PER_HOUR + 1
    assert ["".join(messages).count(f"fault {number}.") for number in range(12)] == [1] * 12


@slow
async def test_a_loop_tells_its_findings_together_and_one_quiet_ending(
    daemon, service, model, clock, project
):
    await drained(service)
    turns = [call("report", key=str(n), text=f"Disk {n} is full.") for n in range(8)]
    model.respond(lambda request: [*turns, say("Looked.")][request.step])
    await daemon.post(
        "/api/loops", name="watch", prompt="Look", trigger={"type": "webhook"}, cwd=str(project)
    )
    for count in range(1, 4):
        await daemon.post("/api/loops/watch/run")
        done = {"completed": count}
        await daemon.until("/api/report", lambda it, done=done: it["loops"][0]["outcomes"] == done)
    (listed,) = await told(service, "is full.")
    assert listed.count("is full.") == 8
    assert len(await told(service, "Looked.")) == 1


@slow
async def test_a_finding_that_is_deleted_holds_nothing_up(daemon, service):
    await drained(service)
    service.refuse = lambda text: web.Response(status=502)
    await find(daemon.runtime, "soon gone")
    await until(lambda: len(service.attempts) > 2)
    await daemon.runtime.db.write(lambda tx: tx.run("DELETE FROM findings"))
    await daemon.down()
    service.refuse = lambda text: None
    await restart(daemon, service)
    assert await told(service, "soon gone") == []
