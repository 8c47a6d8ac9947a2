"""The store under what a machine does to it."""

import asyncio
import random
import shutil
import sqlite3
from contextlib import closing

import pytest

import treadle
from treadle.core.errors import StoreError
from treadle.core.events import Noted
from treadle.store import log, migrate, sessions
from treadle.store.sqlite import Sqlite
from treadle.testing import bash, call, say

CRAMPED = """
import resource, sys
from treadle.cli.main import main

size = int(sys.argv.pop(1))
resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
main()
"""


@pytest.fixture
def parked(agent, model):
    """An agent whose store has a row in most tables."""
    model.script(bash("echo ran >> effects"), call("ask", question="Well?"), say("done"))
    assert agent.run("go").code == 3
    return agent


def sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def test_a_newer_format_is_refused_and_left_alone(parked):
    store = parked.home / "store.db"
    sql(store, "PRAGMA user_version = 999")
    before = store.read_bytes()
    refused = parked.resume()
    assert refused.code == 1 and "Upgrade Treadle" in refused.err
    assert store.read_bytes() == before


async def test_a_store_that_is_upgraded_meanwhile_takes_no_more_writes(tmp_path):
    db = Sqlite(tmp_path)
    await db.write(lambda tx: None)
    sql(db.path, "PRAGMA user_version = 999")
    for _ in range(2):
        with pytest.raises(StoreError, match="has format 999"):
            await db.write(lambda tx: None)
    await db.close()


def test_a_file_that_is_no_store_is_named_and_left_alone(agent):
    agent.home.mkdir()
    (store := agent.home / "store.db").write_text("not a database " * 100)
    refused = agent.cli("sessions")
    assert refused.code == 1 and f"{store} is damaged" in refused.err
    assert store.read_text() == "not a database " * 100


@pytest.mark.slow
def test_no_damage_to_the_file_gives_a_traceback(parked):
    store, chance = parked.home / "store.db", random.Random(0)
    whole = store.read_bytes()
    used = [offset for offset, byte in enumerate(whole) if byte]
    codes = set()
    for _ in range(40):
        damaged = bytearray(whole)
        for offset in chance.sample(used, 3):
            damaged[offset] = chance.randrange(256)
        store.write_bytes(damaged)
        codes.add(parked.cli("show", "s").code)
    assert 1 in codes


@pytest.mark.parametrize(
    "size", [200_000, *(pytest.param(n * 60_000, marks=pytest.mark.slow) for n in range(1, 6))]
)
def test_a_full_disk_loses_nothing_and_repeats_nothing(agent, model, size):
    model.script(*(bash(f"echo {n} >> effects") for n in range(8)), say("done"))
    settings = ["--model", model.name, "--base-url", model.url, "--session", "s", "--mode", "full"]
    full = agent.cli(agent.write("cramped.py", CRAMPED), size, "run", *settings, "go")
    assert full.code == 1 and "disk has free space" in full.err
    assert agent.finish("go").text == "done"
    assert agent.read("effects").split() == list("01234567")


@pytest.fixture
def migration(tmp_path, monkeypatch):
    """Adds a format to those that this process knows."""

    def add(script):
        folder = shutil.copytree(migrate.MIGRATIONS, tmp_path / "migrations")
        (folder / "999.sql").write_text(script)
        monkeypatch.setattr(migrate, "MIGRATIONS", folder)

    return add


async def test_a_migration_backs_up_first_and_shuts_older_runners_out(run, model, home, migration):
    model.script(say("done"))
    await run()
    ((old,),) = sql(home / "store.db", "PRAGMA user_version")
    migration("UPDATE sessions SET title = 'migrated'")
    await Sqlite(home).close()
    backup = home / f"store.db.format-{old}.backup"
    assert backup.stat().st_mode & 0o077 == 0
    assert sql(backup, "SELECT title FROM sessions") == [("go",)]
    assert sql(home / "store.db", "SELECT title FROM sessions") == [("migrated",)]
    with pytest.raises(treadle.StoreError, match="Upgrade"):
        await run()


async def test_a_migration_that_fails_changes_nothing(run, model, home, migration):
    model.script(say("done"))
    await run()
    migration("DELETE FROM sessions; SELECT * FROM nowhere")
    with pytest.raises(treadle.StoreError):
        Sqlite(home)
    assert sql(home / "store.db", "SELECT id FROM sessions") == [("s",)]


async def test_a_runner_that_lost_its_lease_cannot_append_or_free_it(run, model, home):
    model.script(say("done"))
    await run()
    first, second = Sqlite(home), Sqlite(home)
    stale = await first.write(sessions.acquire, "s", first.holder)
    with pytest.raises(treadle.SessionBusy):
        await second.write(sessions.acquire, "s", second.holder)
    (home / "runners" / first.holder).unlink()
    await second.write(sessions.acquire, "s", second.holder)
    with pytest.raises(treadle.SessionBusy):
        await first.write(log.append, stale, [Noted("late", 1)])
    await first.write(sessions.release, stale)
    assert (await second.read(sessions.find, "s")).held
    await asyncio.gather(first.close(), second.close())


async def test_a_write_that_fails_takes_no_other_with_it(home):
    def create(tx, id):
        sessions.create(tx, id, "chat", "")
        if id == "bad":
            raise ValueError

    home.mkdir()
    db = Sqlite(home)
    await asyncio.gather(
        *(db.write(create, id) for id in ("a", "bad", "z")), return_exceptions=True
    )
    await db.close()
    assert sql(home / "store.db", "SELECT id FROM sessions ORDER BY id") == [("a",), ("z",)]


@pytest.mark.parametrize("crowd", [3, pytest.param(16, marks=pytest.mark.slow)])
def test_many_processes_share_a_new_home(agent, model, crowd):
    model.script(bash("echo ran >> effects"), say("done"))
    processes = [agent.start("go", "--session", f"s{n}") for n in range(crowd)]
    assert [process.wait().code for process in processes] == [0] * crowd
    assert agent.read("effects") == "ran\n" * crowd


def test_of_many_resumes_at_once_one_does_the_work(agent, model):
    model.script(bash("echo ran >> effects"), say("done"))
    agent.run("go", "--mode", "ask")
    agent.cli("answer", "s", "allow")
    processes = [agent.spawn("resume", "s") for _ in range(3)]
    assert {process.wait().code for process in processes} in ({0}, {0, 2})
    assert (agent.read("effects"), len(model.requests)) == ("ran\n", 2)


async def test_only_the_owner_can_read_anything_in_the_home(run, model, home):
    model.script(bash("echo private"), say("done"))
    await run()
    # What git writes is shielded by the folder of its store.
    ours = set(home.rglob("*")) - set(home.glob("snapshots/*/**/*"))
    assert [p for p in (home, *ours) if not p.is_symlink() and p.stat().st_mode & 0o77] == []
