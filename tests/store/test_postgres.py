"""What every engine promises, and what only a server can do to a store."""

import asyncio
import signal
import sqlite3
import sys
from contextlib import AsyncExitStack, closing
from subprocess import PIPE

import pytest

import treadle
from tests.servers import PASSWORD
from treadle.app.wiring import open_runtime
from treadle.core.events import Noted
from treadle.store import log, sessions
from treadle.store.database import URL_VARIABLE
from treadle.testing import bash, call, say

psycopg = pytest.importorskip("psycopg")
pytestmark = pytest.mark.fleet
on_both = pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)

HOLD = """
import asyncio, pathlib, sys
from treadle.store import sessions
from treadle.store.postgres import Postgres

async def hold():
    db = Postgres(sys.argv[1], pathlib.Path())
    await db.write(sessions.acquire, "s", db.holder)
    print(db.holder, flush=True)
    sys.stdin.read()

asyncio.run(hold())
"""


@pytest.fixture
def url(request):
    wanted = getattr(request, "param", "postgres") == "postgres"
    return request.getfixturevalue("database_url") if wanted else ""


@pytest.fixture
async def stores(url, home):
    """Three runners' connections to a store that has the session "s"."""
    async with AsyncExitStack() as stack:
        opening = [open_runtime(home, {URL_VARIABLE: url}) for _ in range(3)]
        opened = [(await stack.enter_async_context(each)).db for each in opening]
        await opened[0].write(sessions.create, "s", "chat", "")
        yield opened


def count(tx):
    """Loses a step unless it is serializable with its like."""
    (seen,) = tx.one("SELECT run FROM sessions WHERE id = 's'")
    tx.run("UPDATE sessions SET run = ? WHERE id = 's'", seen + 1)
    return seen


async def until_dead(db, holder):
    while await db.read(lambda tx: tx.alive(holder)):
        await asyncio.sleep(0.1)


@on_both
async def test_writes_are_serial_and_in_order(stores):
    async def steps(db):
        return [n for _ in range(15) for n in await asyncio.gather(*map(db.write, [count] * 2))]

    seen = await asyncio.gather(*map(steps, stores))
    assert all(each == sorted(each) for each in seen)
    assert sorted(n for each in seen for n in each) == list(range(90))


@on_both
async def test_a_limit_on_rows_holds_across_runners(stores):
    def take_the_only_place(tx, group, id):
        if not tx.one("SELECT 1 FROM said WHERE session = ?", group):
            tx.run("INSERT INTO said VALUES (?, 0, ?)", group, id)

    for group in range(20):
        await asyncio.gather(*(db.write(take_the_only_place, str(group), "x") for db in stores))
    assert await stores[0].read(lambda tx: tx.one("SELECT count(*) FROM said")) == (20,)


@on_both
async def test_a_refused_statement_takes_no_other_write_with_it(stores):
    writes = [stores[0].write(sessions.create, id, "chat", "\0") for id in "asz"]
    first, refused, last = await asyncio.gather(*writes, return_exceptions=True)
    assert (first, type(refused), last) == (None, treadle.StoreError, None)
    assert await stores[1].read(lambda tx: tx.one("SELECT count(*) FROM sessions")) == (3,)


@on_both
async def test_a_lease_is_exclusive_and_fenced(stores):
    first, second, third = stores
    stale = await first.write(sessions.acquire, "s", first.holder)
    with pytest.raises(treadle.SessionBusy):
        await second.write(sessions.acquire, "s", second.holder)
    await first.close()
    await second.write(sessions.acquire, "s", second.holder)
    with pytest.raises(treadle.SessionBusy):
        await third.write(log.append, stale, [Noted("late", 1)])


@pytest.mark.parametrize("landed", [True, False])
async def test_a_commit_without_an_answer_lands_once(stores, monkeypatch, landed):
    commit = psycopg.Connection.commit

    def cut(connection):
        monkeypatch.setattr(psycopg.Connection, "commit", commit)
        if landed:
            commit(connection)
        connection.close()
        raise psycopg.OperationalError("the connection is lost")

    stores[0].on_change = None
    monkeypatch.setattr(psycopg.Connection, "commit", cut)
    assert [await stores[0].write(count), await stores[0].write(count)] == [0, 1]


@pytest.mark.parametrize("mode", ["fast", "immediate"])
async def test_a_restart_loses_no_write_and_no_listener(stores, postgres, mode):
    restart, seen = asyncio.ensure_future(asyncio.to_thread(postgres.restart, mode)), []
    while not restart.done():
        seen += await asyncio.gather(*(db.write(count) for db in stores))
    await restart
    assert sorted(seen) == list(range(len(seen)))
    listening = "SELECT count(*) FROM runners JOIN pg_stat_activity USING (pid)"
    while await stores[0].read(lambda tx: tx.one(listening)) != (3,):
        await asyncio.sleep(0.1)
    notices = asyncio.Queue()
    stores[1].on_change = lambda: notices.put_nowait(None)
    # Far sooner than the looks that need no notice could add up to this.
    async with asyncio.timeout(60):
        for _ in range(20):
            await stores[0].write(count)
            await notices.get()


@pytest.mark.parametrize("fate", ["killed", "frozen", "away during a restart"])
async def test_a_lease_lapses_only_when_its_runner_has_had_time(
    stores, url, postgres, project, fate
):
    other = await asyncio.create_subprocess_exec(
        sys.executable, "-c", HOLD, url, stdin=PIPE, stdout=PIPE, cwd=project
    )
    try:
        holder, db = (await other.stdout.readline()).decode().strip(), stores[0]
        other.send_signal(signal.SIGKILL if fate == "killed" else signal.SIGSTOP)
        if "restart" in fate:
            postgres.sql("UPDATE runners SET seen = seen - interval '1 hour'", url)
            postgres.sql("UPDATE boots SET reached = reached - interval '2 hours'", url)
            await asyncio.to_thread(postgres.restart)
            with pytest.raises(treadle.SessionBusy):
                await db.write(sessions.acquire, "s", db.holder)
        await until_dead(db, holder)
        assert (await db.write(sessions.acquire, "s", db.holder)).epoch == 2
    finally:
        if fate != "killed":
            other.kill()
        await other.wait()


@pytest.mark.parametrize("password", ["hunter2", "a@hunter2", "hunter2/a", "hunter2%zz"])
async def test_no_error_shows_the_password(postgres, password):
    with pytest.raises(treadle.TreadleError) as refused:
        async with treadle.Runner(env={URL_VARIABLE: postgres.url().replace(PASSWORD, password)}):
            pass
    assert "hunter2" not in str(refused.value) and URL_VARIABLE in str(refused.value)


def test_a_copied_home_goes_on_in_postgres(agent, model, url, postgres):
    def dump():
        with closing(sqlite3.connect(agent.home / "store.db")) as source:
            return list(source.iterdump())

    model.script(call("ask", question="Well?"), bash("env > seen"), say("done"))
    local, there = {URL_VARIABLE: ""}, {URL_VARIABLE: url}
    assert agent.run("go", "--session", "s", env=local).code == 3
    assert agent.cli("send", "s", "more", env=local).code == 0
    before = dump()
    assert "verified" in agent.cli("store", "copy", env=there).out
    assert "not empty" in agent.cli("store", "copy", env=there).err
    assert agent.cli("answer", "s", "yes", env=there).code == 0
    assert agent.cli("resume", "s", env=there).code == 0
    assert postgres.sql("SELECT status FROM sessions", url) == [("completed",)]
    assert PASSWORD not in (agent.project / "seen").read_text()
    assert dump() == before


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
async def test_a_running_or_altered_home_is_not_copied(stores, home, database_url, postgres):
    from treadle.store.postgres_copy import copy_store

    lease = await stores[0].write(sessions.acquire, "s", stores[0].holder)
    with pytest.raises(treadle.SessionBusy):
        copy_store(home, database_url)
    await stores[0].write(sessions.release, lease)
    # A text where bytes belong would arrive as bytes.
    await stores[0].write(lambda tx: tx.run("INSERT INTO events VALUES ('s', 1, 0, 'text', 0)"))
    with pytest.raises(treadle.StoreError, match="differs"):
        copy_store(home, database_url)
    assert postgres.sql("SELECT count(*) FROM sessions", database_url) == [(0,)]


async def test_the_fifth_attempt_has_the_others_wait(stores, url):
    attempts = []

    def contested(tx):
        attempts.append(tx)
        with psycopg.connect(url, options="-c lock_timeout=50") as rival:
            try:
                rival.execute("LOCK format IN ROW SHARE MODE NOWAIT")
                rival.execute("UPDATE sessions SET run = run + 1")
            except psycopg.errors.LockNotAvailable:
                rival.rollback()
        return count(tx)

    assert await stores[0].write(contested) == 4
    assert len(attempts) == 5


async def test_a_commit_with_no_notice_is_found(stores, monkeypatch):
    monkeypatch.setattr("treadle.store.postgres_presence.POLL_SECONDS", 0.05)
    looks = asyncio.Queue()
    stores[0].on_change = lambda: looks.put_nowait(None)
    # More than the making of the session can account for.
    for _ in range(5):
        await looks.get()


async def test_the_wait_for_a_server_ends_and_a_later_write_lands(stores, postgres, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("treadle.store.postgres.PATIENCE_SECONDS", 0.05)
        await asyncio.to_thread(postgres.stop)
        try:
            with pytest.raises(treadle.StoreError):
                await stores[0].write(count)
        finally:
            await asyncio.to_thread(postgres.start)
    assert await stores[0].write(count) == 0
