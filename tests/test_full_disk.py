"""A real full disk under the daemon. Work waits for room, and nobody has to help it."""

import asyncio
import hmac
import os
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest
from msgspec.structs import replace

from soak import disk
from tests.server.conftest import Daemon
from tests.teams.scene import Team, files, make_repository, step
from tests.undo.support import after, eventually
from treadle.jobs.job import Job
from treadle.loops import firing, scheduler
from treadle.loops.definition import Loop, Webhook
from treadle.loops.operations import add
from treadle.sandbox import confinement
from treadle.sessions.caller import CallerResources
from treadle.teams import branches, operations
from treadle.testing import bash, say
from treadle.workspace import git_state, snapshots

pytestmark = pytest.mark.slow
# Only a process with mounts of its own can make a disk, so this file runs itself again as one.
INSIDE = "PYTEST_OWN_MOUNTS"


@pytest.mark.skipif(INSIDE in os.environ, reason="this is the inner run")
def test_all_of_these_on_a_disk_of_their_own(request):
    if not disk.can_mount():
        pytest.skip("needs to mount a tmpfs")
    again = [*disk.UNSHARE, sys.executable, "-m", "pytest", "-p", "no:cacheprovider", __file__]
    env = os.environ | {INSIDE: "1"}
    done = subprocess.run(again, cwd=request.config.rootpath, env=env, capture_output=True)
    assert done.returncode == 0 and b"10 passed" in done.stdout, done.stdout.decode()


@pytest.fixture
async def daemon(home, model, project):
    if INSIDE not in os.environ:
        pytest.skip("runs in the inner run")
    home.mkdir()
    disk.mount(home)
    daemon = Daemon(model, project)
    await daemon.up()
    # The store's log now has blocks to spare, so it is not the first to find the disk full.
    await daemon.runtime.db.write(lambda tx: tx.run("CREATE TABLE t AS SELECT zeroblob(5000000)"))
    yield daemon
    await daemon.down()


@pytest.fixture
def ballast():
    with ExitStack() as stack:
        yield stack


def held_up(daemon):
    return daemon.until("/api/sessions/s", lambda row: "is full" in (row["obstacle"] or ""))


@pytest.mark.parametrize("record", [(snapshots, "take"), (git_state, "record")])
async def test_what_a_command_destroys_as_the_disk_fills_can_be_undone(
    daemon, model, project, home, ballast, monkeypatch, record
):
    def fill_and_record(*arguments, **options):
        if not (project / "draft").exists():
            monkeypatch.setattr(*record, real)
            ballast.enter_context(disk.filled(home))
        return real(*arguments, **options)

    real = getattr(*record)
    monkeypatch.setattr(*record, fill_and_record)
    make_repository(project)
    (project / "draft").write_text("mine")
    subprocess.run(["git", "branch", "idea"], cwd=project, check=True)
    model.script(bash("git branch -D idea; rm draft"), say("done"))
    await daemon.start()
    await daemon.until("/api/sessions/s", lambda row: row["obstacle"] or not daemon.runtime.drivers)
    ballast.close()
    await daemon.reaches("completed")
    await daemon.ask("POST", "/api/sessions/s/undo", {"yes": True})
    assert (project / "draft").read_text() == "mine"
    assert (project / ".git/refs/heads/idea").exists()


async def test_a_command_that_ends_on_a_full_disk_keeps_its_status(daemon, model, project, home):
    model.script(bash("touch began; " + after("go", "exit 7")), say("done"))
    await daemon.start()
    await eventually((project / "began").exists)
    with disk.filled(home):
        (project / "go").touch()
        await eventually(lambda: not daemon.runtime.drivers)
    await daemon.reaches("completed")
    assert "exit status 7" in model.last_tool_result


async def test_a_run_that_cannot_be_stored_is_refused_whole(daemon, model, home, caplog):
    model.script(say("done"))
    with disk.filled(home), pytest.raises(AssertionError, match="No space left"):
        await daemon.start()
    assert "request failed" not in caplog.text
    await daemon.start()
    await daemon.reaches("completed")


async def test_a_run_that_could_not_even_free_its_lease_goes_on(daemon, model, project, home):
    model.script(bash("touch began; " + after("go", "echo ran")), say("done"))
    await daemon.start()
    await eventually((project / "began").exists)
    with closing(sqlite3.connect(home / "store.db", timeout=60)) as store:
        assert store.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone() == (0, 0, 0)
    with disk.filled(home):
        (project / "go").touch()
        await eventually(lambda: not daemon.runtime.drivers)
    await daemon.reaches("completed")


async def test_a_command_waits_for_room_and_costs_no_step(daemon, model, home, ballast):
    def fill(request):
        ballast.enter_context(disk.filled(home))
        return bash("echo ran")

    model.script(bash("true"), fill, say("done"))
    await daemon.start()
    await held_up(daemon)
    ballast.close()
    await daemon.reaches("completed")
    assert model.last_tool_result.startswith("ran") and len(model.requests) == 3


async def test_a_sandbox_that_finds_no_room_costs_no_step(
    daemon, model, project, home, ballast, monkeypatch
):
    async def fill_and_fail(*arguments, **options):
        monkeypatch.setattr(confinement, "_enclose", enclose)
        ballast.enter_context(disk.filled(home))
        (home / "layout").write_text("no room for this")

    enclose = confinement._enclose
    monkeypatch.setattr(confinement, "_enclose", fill_and_fail)
    model.script(bash("echo ran"), say("done"))
    await daemon.start(mode="auto")
    await daemon.until("/api/sessions/s", lambda row: row["obstacle"] or not daemon.runtime.drivers)
    ballast.close()
    await daemon.reaches("completed")
    assert model.last_tool_result.startswith("ran")


async def test_a_proxy_whose_first_words_find_no_room_is_still_heard(
    daemon, model, home, ballast, monkeypatch
):
    def fill_and_send(job, text):
        monkeypatch.setattr(Job, "send", send)
        ballast.enter_context(disk.filled(home))
        asyncio.get_running_loop().call_later(1, ballast.close)
        send(job, text)

    send = Job.send
    monkeypatch.setattr(Job, "send", fill_and_send)
    model.script(bash("echo ran"), say("done"))
    await daemon.start(mode="auto")
    await daemon.reaches("completed")
    assert model.last_tool_result.startswith("ran")


async def test_a_task_whose_git_finds_no_room_goes_on(
    daemon, model, project, home, ballast, monkeypatch
):
    def fill_and_merge(*arguments):
        monkeypatch.setattr(branches, "merge", merge)
        ballast.enter_context(disk.filled(home))
        return merge(*arguments)

    merge = branches.merge
    monkeypatch.setattr(branches, "merge", fill_and_merge)
    make_repository(project)
    Team(model).steps = [step("a")]
    options = {"model": model.name, "base_url": model.url, "mode": "full"}
    await operations.start(
        daemon.runtime, "go", "s", project, options, CallerResources(detached=True)
    )
    await held_up(daemon)
    ballast.close()
    await daemon.reaches("completed")
    assert files(project)["a.txt"] == "a"


async def test_an_accepted_delivery_waits_for_room(daemon, model, project, home, monkeypatch):
    def look(home):
        looked.append(home)
        check_disk_space(home)

    looked, check_disk_space = [], firing.check_disk_space
    monkeypatch.setattr(firing, "check_disk_space", look)
    monkeypatch.setattr(scheduler, "RETRY_SECONDS", 0.05)
    model.script(say("done"))
    options = {"model": model.name, "base_url": model.url}
    loop = Loop(name="n", prompt="go", cwd=str(project), trigger=Webhook("k"), options=options)
    await add(daemon.runtime, replace(loop, when="true"))
    headers = {"X-Hub-Signature-256": "sha256=" + hmac.new(b"k", b"x", "sha256").hexdigest()}
    with disk.filled(home):
        assert (await daemon.ask("POST", "/hooks/n", data=b"x", headers=headers))[0] == 202
        await eventually(lambda: looked)
    await daemon.until("/api/loops/n/history", lambda fired: fired[0]["outcome"] == "completed")
