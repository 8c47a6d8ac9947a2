"""When a run that was handed to the daemon may be left."""

import pytest

from treadle.client.readiness import wait_until_ready
from treadle.core import events as ev
from treadle.core.grant import RunSettings
from treadle.sessions.lease import take
from treadle.store import log, sessions


@pytest.mark.slow
async def test_a_run_that_has_asked_is_left_only_once_it_has_parked(runtime, project, monkeypatch):
    def begin(tx):
        sessions.create(tx, "s", "chat", "go")
        lease = take(tx, "s", runtime.db.holder)
        settings = RunSettings(str(project), "", options={"until": ["true"], "preflight": True})
        log.append(tx, lease, [ev.RunStarted(settings), ev.Question("q", "approval", "May I?")])
        return lease

    async def park(seconds):
        await runtime.db.write(log.append, lease, [ev.Parked("waiting")])

    async def nobody_answers():
        return False

    lease = await runtime.db.write(begin)
    monkeypatch.setattr(runtime.store_changed, "wait", park)
    assert not await wait_until_ready(runtime, "s", print, nobody_answers, resumed=False)
    assert (await runtime.db.read(sessions.find, "s")).status == "waiting"
