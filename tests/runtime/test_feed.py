import asyncio

import pytest

import treadle
from tests.undo.support import Held
from treadle.client.session import in_frames
from treadle.runtime import feed
from treadle.store import log
from treadle.testing import call, say


def stored(records, session):
    return [record.seq for record in records if record.session == session and record.seq]


@pytest.mark.parametrize("room", [2, feed.MAX_QUEUED])
async def test_a_slow_reader_holds_up_nothing_and_misses_nothing_stored(
    model, runner, start, monkeypatch, room
):
    monkeypatch.setattr(feed, "MAX_QUEUED", room)
    model.script(call("ls"), call("agent", task="help"), say("done"))
    model.script(call("ls"), say("helped"), when="help")
    run = await start()
    reader = aiter(run)
    records = [await anext(reader)]
    assert (await run.wait()).text == "done"
    records += [record async for record in reader]
    for session in ("s", "s~c2"):
        whole = await runner._runtime.db.read(log.read, session)
        assert stored(records, session) == stored(whole, session)


async def test_a_resting_reader_misses_nothing_and_does_not_outlast_the_run(model, runner, start):
    model.script(call("ls"), say("done"))
    async with asyncio.timeout(60):
        records = [record async for record in in_frames(await start(), 3600)]
    whole = await runner._runtime.db.read(log.read, "s")
    assert stored(records, "s") == stored(whole, "s")


async def test_a_reader_sees_the_reply_as_it_streams(model, start):
    model.script(held := Held(say("Hello there")))
    fragments = []
    async for record in await start():
        held.release()
        if record.type == "fragment":
            assert record.seq is None
            fragments.append(record.to_dict()["text"])
    assert "".join(fragments) == "Hello there"


async def test_a_handle_gives_the_events_of_its_own_run(model, start):
    model.script(say("first"), say("second"))
    runs = []
    for prompt in ("one", "two"):
        runs.append(await start(prompt))
        await runs[-1].wait()
    for run, prompt in zip(runs, ("one", "two"), strict=True):
        records = [record async for record in run]
        assert all(isinstance(record, treadle.Record) for record in records)
        assert [r.to_dict()["text"] for r in records if r.type == "message"] == [prompt]
