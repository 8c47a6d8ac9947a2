import os

import pytest

from tests.teams.scene import make_repository
from tests.undo.support import eventually
from treadle.testing import bash, call, say


@pytest.mark.slow
async def test_unmerged_work_is_dropped_only_with_yes(daemon, model, project):
    make_repository(project)
    model.script(call("write", path="a", content="x"), say("done"))
    await daemon.start(options={"worktree": True})
    await daemon.reaches("completed")
    status, reply = await daemon.ask("DELETE", "/api/sessions/s")
    assert status == 400 and "unmerged" in reply["error"]
    status, reply = await daemon.ask("DELETE", "/api/sessions/s?yes=true")
    assert (status, reply["session"], len(reply["dropped"])) == (200, "s", 1)
    assert await daemon.get("/api/sessions") == []


@pytest.mark.slow
async def test_the_daemon_frees_what_is_old_unasked(daemon, model, home):
    model.script(bash("echo old"), say("done"))
    await daemon.start()
    await daemon.reaches("completed")
    await daemon.down()
    (job,) = home.glob("jobs/[!.]*")
    for path in (*job.iterdir(), job):
        os.utime(path, (1, 1), follow_symlinks=False)
    await daemon.up()
    await eventually(lambda: not job.exists())
