"""Workers whose provider or git remote is down."""

import signal
import socket

import pytest

from tests.fleet.rig import git, soon
from tests.fleet.test_worker import reaches
from treadle.inbox import items
from treadle.store import sessions
from treadle.testing import fail, say

pytestmark = pytest.mark.fleet


async def held_up_by(runtime, words):
    for _ in range(300):
        if words in ((row := await runtime.db.read(sessions.find, "s")).obstacle or ""):
            return row
        await runtime.store_changed.wait(0.2)
    raise AssertionError(row)


async def test_a_wait_holds_no_place_and_outlives_its_worker(fleet, runtime, model):
    back = fleet.folder / "back"
    model.respond(lambda request: say("done") if back.exists() else fail(500), when="<down>")
    model.script(say("done"))
    first = fleet.worker("a", "--capacity", "1")
    await fleet.submit(runtime, model, "s", "<down>")
    await held_up_by(runtime, "waiting for the provider")
    await fleet.submit(runtime, model, "other")
    await reaches(runtime, "completed", "other")
    first.signal(signal.SIGKILL).wait()
    second = fleet.worker("b")
    await soon(lambda: "run taken up" in second.err)
    back.touch()
    assert (await reaches(runtime, "completed")).obstacle is None


async def test_a_failure_is_announced_with_no_daemon_and_can_be_resumed(fleet, runtime, model):
    (home := fleet.folder / "a").mkdir(0o700)
    (home / "config.toml").write_text('notify.command = "cat >> told"')
    model.script(fail(401), say("done"))
    fleet.worker("a")
    await fleet.submit(runtime, model, "s")
    await reaches(runtime, "failed")
    (item,) = await items.items(runtime)
    await soon(lambda: (home / "told").exists() and item.id in (home / "told").read_text())
    assert fleet.cli("inbox", "resume", item.id).code == 0
    await reaches(runtime, "completed", run=2)
    assert await items.items(runtime) == []


@pytest.mark.parametrize("step", ["clone", "push"])
async def test_a_remote_that_is_out_of_reach_is_waited_for(fleet, runtime, model, step):
    def cut_off():
        git(fleet.project, "config", "--global", dead_end, str(fleet.remote))

    def reply(request):
        if step == "push":
            cut_off()
        return say("done")

    model.script(reply)
    await fleet.submit(runtime, model, "s")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        dead_end = f"url.http://127.0.0.1:{unheard.getsockname()[1]}/r.insteadOf"
        if step == "clone":
            cut_off()
        fleet.worker("a")
        assert not (await held_up_by(runtime, "Failed to connect")).finished
    git(fleet.project, "config", "--global", "--unset", dead_end)
    await reaches(runtime, "completed")
