"""More of the manual's numbers: those of PostgreSQL and a worker."""

import asyncio

import pytest

import treadle
from tests.store.test_postgres import count, psycopg, stores, url  # noqa: F401

pytestmark = pytest.mark.fleet


async def test_the_fifth_attempt_has_the_others_wait(stores, url):  # noqa: F811
    def contested(tx):
        with psycopg.connect(url, options="-c lock_timeout=50") as rival:
            try:
                rival.execute("LOCK format IN ROW SHARE MODE NOWAIT")
                rival.execute("UPDATE sessions SET run = run + 1")
            except psycopg.errors.LockNotAvailable:
                rival.rollback()
        return count(tx)

    assert await stores[0].write(contested) == stores[0].traffic.conflicts == 4


async def test_a_commit_with_no_notice_is_found(stores, monkeypatch):  # noqa: F811
    monkeypatch.setattr("treadle.store.postgres_presence.LOOK_SECONDS", 0.05)
    looks = asyncio.Queue()
    stores[0].on_change = lambda: looks.put_nowait(None)
    # More than the making of the session can account for.
    for _ in range(5):
        await looks.get()


async def test_the_wait_for_a_server_ends_and_a_later_write_lands(stores, postgres, monkeypatch):  # noqa: F811
    with monkeypatch.context() as patch:
        patch.setattr("treadle.store.postgres.PATIENCE_SECONDS", 0.05)
        await asyncio.to_thread(postgres.stop)
        try:
            with pytest.raises(treadle.StoreError):
                await stores[0].write(count)
        finally:
            await asyncio.to_thread(postgres.start)
    assert await stores[0].write(count) == 0
