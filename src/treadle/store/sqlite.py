"""The store as one SQLite file, which any number of processes share.

One thread writes. It commits everything that is waiting in one transaction, so a thousand sessions
pay for one sync, and in between it looks whether another process has committed.
"""

import asyncio
import fcntl
import os
import queue
import sqlite3
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Concatenate, NamedTuple

import msgspec

from treadle.core.errors import StoreError
from treadle.store.database import Database, P, T, Tx
from treadle.store.holders import Holders
from treadle.store.migrate import migrate, version_of

FILE_NAME = "store.db"
# SQLite tells no process of another's commit, so the writer asks this often.
WATCH_SECONDS = 0.04
BUSY_SECONDS = 60
# SQLite checks the structure of its file, and not the bytes of a value.
_GARBLED = (msgspec.DecodeError, UnicodeDecodeError)
_FAULTS = (sqlite3.Error, *_GARBLED)


class _Write(NamedTuple):
    work: Callable[[Tx], Any]
    future: asyncio.Future[Any]


class _Transaction(Tx):
    def __init__(self, connection: sqlite3.Connection, holders: Holders) -> None:
        self.connection = connection
        self.rung = False
        self._holders = holders

    def run(self, sql: str, *parameters: object) -> int:
        return self.connection.execute(sql, parameters).rowcount

    def all(self, sql: str, *parameters: object) -> list[Any]:
        return self.connection.execute(sql, parameters).fetchall()

    def alive(self, holder: str | None) -> bool:
        return holder is not None and self._holders.alive(holder)

    def ring(self) -> None:
        self.rung = True


class Sqlite(Database):
    def __init__(self, home: Path) -> None:
        self.path = home / FILE_NAME
        self._loop = asyncio.get_running_loop()
        self._holders = Holders(home / "runners")
        with self._explained(), _locked(home):
            # SQLite gives its other files the permissions of this one.
            if not self.path.exists():
                self.path.touch(0o600)
            self._writer = self._connect()
            try:
                self._format = migrate(self._writer.connection, self.path)
            except BaseException:
                self._writer.connection.close()
                raise
            self._reader = self._connect()
            self._seen = self._writer.one("PRAGMA data_version")
        self._reads = ThreadPoolExecutor(1, thread_name_prefix="treadle-read")
        self._writes: queue.SimpleQueue[_Write | None] = queue.SimpleQueue()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="treadle-write", daemon=True)
        self._thread.start()

    @property
    def holder(self) -> str:
        with self._explained():
            return self._holders.mine

    def write(
        self, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[T]:
        self._check_open()
        future: asyncio.Future[T] = self._loop.create_future()
        self._writes.put(_Write(lambda tx: work(tx, *args, **kwargs), future))
        return future

    async def read(
        self, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        def in_one_view() -> T:
            with self._explained():
                self._reader.run("BEGIN")
                try:
                    return work(self._reader, *args, **kwargs)
                finally:
                    self._reader.connection.rollback()

        self._check_open()
        return await self._loop.run_in_executor(self._reads, in_one_view)

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._writes.put(None)
        await self._loop.run_in_executor(self._reads, self._shut)
        self._reads.shutdown(wait=False)

    def _check_open(self) -> None:
        if self._closed:
            raise StoreError("the runner is closed", "Use it inside its `async with` block.")

    def _shut(self) -> None:
        self._thread.join()
        self._reader.connection.close()
        self._writer.connection.close()
        self._holders.close()

    def _connect(self) -> _Transaction:
        connection = sqlite3.connect(
            self.path, BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        connection.execute("PRAGMA synchronous = FULL")
        # On macOS a plain sync stops at the drive's cache.
        connection.execute("PRAGMA fullfsync = ON")
        return _Transaction(connection, self._holders)

    def _serve(self) -> None:
        closing = False
        while not closing:
            waiting = []
            with suppress(queue.Empty):
                waiting.append(self._writes.get(timeout=WATCH_SECONDS))
                while True:
                    waiting.append(self._writes.get_nowait())
            closing = None in waiting
            batch = [write for write in waiting if write]
            outcomes = self._attempt(batch) if batch else []
            changed = self._changed()
            if batch or changed:
                # A loop that ended without closing its runner has nobody left to tell.
                if self._loop.is_closed():
                    return
                self._loop.call_soon_threadsafe(self._report, batch, outcomes, changed)

    def _attempt(self, batch: list[_Write]) -> list[Any]:
        try:
            with self._explained():
                return self._commit(batch)
        except StoreError as error:
            with suppress(sqlite3.Error):
                self._writer.connection.rollback()
            return [error] * len(batch)

    def _commit(self, batch: list[_Write]) -> list[Any]:
        tx = self._writer
        tx.run("BEGIN IMMEDIATE")
        version_of(tx.connection, self.path, self._format)
        outcomes: list[Any] = []
        for write in batch:
            tx.run("SAVEPOINT work")
            try:
                outcomes.append(write.work(tx))
            except sqlite3.OperationalError:
                raise
            except Exception as error:
                tx.run("ROLLBACK TO work")
                outcomes.append(self._explain(error) if isinstance(error, _FAULTS) else error)
            tx.run("RELEASE work")
        tx.run("COMMIT")
        return outcomes

    def _changed(self) -> bool:
        before, rung, self._writer.rung = self._seen, self._writer.rung, False
        # A store that cannot be read says so to whoever uses it next.
        with suppress(sqlite3.Error):
            self._seen = self._writer.one("PRAGMA data_version")
        return rung or self._seen != before

    def _report(self, batch: list[_Write], outcomes: list[Any], changed: bool) -> None:
        for write, outcome in zip(batch, outcomes, strict=True):
            if write.future.cancelled():
                continue
            if isinstance(outcome, Exception):
                write.future.set_exception(outcome)
            else:
                write.future.set_result(outcome)
        if changed and self.on_change:
            self.on_change()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (*_FAULTS, OSError) as error:
            raise self._explain(error) from error

    def _explain(self, error: Exception) -> StoreError:
        code = getattr(error, "sqlite_errorname", "")
        if isinstance(error, _GARBLED) or code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            return StoreError(
                f"{self.path} is damaged: {error}",
                "Restore it from a backup, rescue it with sqlite3's `.recover`, or move it away.",
            )
        if code.startswith("SQLITE_BUSY"):
            return StoreError(
                f"another process has kept {self.path} locked for {BUSY_SECONDS} seconds",
                "Continue or end that process, then resume.",
            )
        return StoreError(
            f"cannot use {self.path}: {error}",
            "See that its disk has room and that you may write there, then resume. "
            "What was committed is safe.",
        )


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """SQLite does not wait for another process that is switching a new file to WAL."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
