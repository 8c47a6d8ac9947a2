import subprocess
import time

import pytest

from treadle.cleanup import delete
from treadle.cleanup.automatic import expire_loop_runs
from treadle.loops import tables
from treadle.store import sessions
from treadle.testing import call, say


@pytest.mark.slow
async def test_old_runs_expire_unless_something_in_them_waits(runtime, add, fire, model, project):
    subprocess.run("git init -q; git commit -qm a --allow-empty", shell=True, cwd=project)
    await add(options={"model": model.name, "base_url": model.url, "worktree": True})
    turns = [
        say("nothing to do"),
        *(call("write", path="a", content="x"), say("unmerged")),
        *(call("report", key="k", text="a finding", evidence="e"), say("found")),
        say("the latest"),
    ]
    model.respond(lambda request: turns.pop(0))
    for _ in range(4):
        await fire()
    spent = await runtime.db.read(lambda tx: tx.one("SELECT sum(requests) FROM spend"))
    assert await expire_loop_runs(runtime, time.time() - 3600) == []
    (expired,) = await expire_loop_runs(runtime, time.time() + 1)
    left = await runtime.db.read(sessions.roots)
    assert {row.text for row in left} == {"unmerged", "found", "the latest"}
    assert not (runtime.home / "worktrees" / expired).exists()
    assert len(await runtime.db.read(tables.latest_firings, "watch", 10)) == 4
    assert await runtime.db.read(lambda tx: tx.one("SELECT sum(requests) FROM spend")) == spent


@pytest.mark.slow
async def test_a_deleted_run_takes_its_findings_and_its_pre_check(runtime, add, fire, model):
    await add(when="echo planted")
    model.script(call("report", key="k", text="planted", evidence="e"), say("planted"))
    await fire()
    (row,) = await runtime.db.read(sessions.roots)
    await delete.delete(runtime, await delete.plan(runtime, row.id))
    stored = b"".join(path.read_bytes() for path in runtime.home.rglob("*") if path.is_file())
    assert b"planted" not in stored.replace(b"echo planted", b"") and row.id.encode() not in stored
