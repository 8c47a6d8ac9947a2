"""The store in PostgreSQL, which any number of machines share.

Processes write side by side, at the isolation level SERIALIZABLE. A transaction that conflicts
with another, or loses its connection, runs again.
"""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psycopg
from psycopg.errors import DeadlockDetected, SerializationFailure
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from treadle.core.errors import StoreError
from treadle.store.database import GARBLED, Database, PendingWrite, T, Tx
from treadle.store.holders import RUNNERS, Holders
from treadle.store.postgres_presence import ALIVE, RETRY_SECONDS, Presence
from treadle.store.postgres_schema import Connection, PostgresServer, configure, execute

READERS = 3
# How long a transaction waits for a server that is away.
PATIENCE_SECONDS = 60
# After this many conflicts a transaction has the others wait, so that it cannot starve.
MAX_CONFLICTS = 4
CONFLICT_PAUSE_SECONDS = 0.01
_CONFLICTS = (SerializationFailure, DeadlockDetected)
# It changes no row if this transaction has landed before, and waits for one that is still landing.
_RECEIPT = """
INSERT INTO receipts VALUES (%s, %s, now()) ON CONFLICT (runner)
DO UPDATE SET serial = excluded.serial, at = excluded.at WHERE receipts.serial < excluded.serial
"""

# Otherwise each reconnection is printed on standard error, over the terminal UI.
logging.getLogger("psycopg").addHandler(logging.NullHandler())


class _Transaction(Tx):
    def __init__(self, connection: Connection, holder: str) -> None:
        self._connection = connection
        self._living = {None: False, holder: True}

    def run(self, sql: str, *parameters: object) -> int:
        return execute(self._connection, sql, parameters).rowcount

    def all(self, sql: str, *parameters: object) -> list[Any]:
        return execute(self._connection, sql, parameters).fetchall()

    def alive(self, holder: str | None) -> bool:
        if holder not in self._living:
            self._living[holder] = self.one(ALIVE, holder) is not None
        return self._living[holder]


class Postgres(Database):
    def __init__(self, url: str, home: Path) -> None:
        self._server = PostgresServer(url)
        self._holders = Holders(home / RUNNERS)
        with self._server.explained():
            connection = self._server.connect()
            try:
                self._format = self._server.migrate(connection)
                self._presence = Presence(self._server, connection, self._holders)
            except BaseException:
                connection.close()
                self._holders.close()
                raise
        self._pool = ConnectionPool(
            self._server.conninfo,
            kwargs={"autocommit": True},
            configure=configure,
            min_size=1,
            max_size=READERS + 1,
            open=True,
            # Its own pauses double, and would outlast a restart. `_persist` keeps asking instead.
            timeout=1,
            reconnect_timeout=1,
        )
        self._serial = 0
        self._rung = False
        # The outcomes of the latest attempt at this batch whose commit was sent and not refused.
        self._sent: list[Any] | None = None
        super().__init__(READERS)

    @property
    def holder(self) -> str:
        return self._presence.id

    async def check(self) -> str:
        (version,) = await self.read(lambda tx: tx.one("SHOW server_version"))
        return f"{self._server.name}, PostgreSQL {version}"

    async def wipe(self) -> None:
        """Frees deleted rows' space. Only the administrator can reach the WAL and backups."""
        await asyncio.to_thread(self._persist, lambda connection, _: connection.execute("VACUUM"))

    def _view(self, work: Callable[[Tx], T]) -> T:
        def attempt(connection: Connection, _: int) -> T:
            connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            result = work(_Transaction(connection, self.holder))
            connection.commit()
            return result

        return self._persist(attempt)

    def _attempt(self, batch: list[PendingWrite]) -> list[Any]:
        self._serial += 1
        self._sent = None
        try:
            outcomes = self._persist(lambda *attempt: self._commit(batch, *attempt))
        except StoreError as error:
            if self._sent is None:
                return [error] * len(batch)
            doubt = "The last write may have been committed. Resume when the server is back."
            return [StoreError(error.message, doubt)] * len(batch)
        self._presence.committed.set()
        return outcomes

    def _commit(
        self, batch: list[PendingWrite], connection: Connection, conflicts: int
    ) -> list[Any]:
        # Shared locks wait only for an exclusive one. The view is taken after the lock is granted.
        mode = "ROW SHARE" if conflicts < MAX_CONFLICTS else "EXCLUSIVE"
        connection.execute(f"BEGIN ISOLATION LEVEL SERIALIZABLE; LOCK format IN {mode} MODE")
        if not connection.execute(_RECEIPT, [self.holder, self._serial]).rowcount:
            connection.commit()
            assert self._sent is not None
            return self._sent
        self._sent = None
        self._server.version(connection, self._format)
        tx = _Transaction(connection, self.holder)
        outcomes: list[Any] = []
        for write in batch:
            connection.execute("RELEASE work; SAVEPOINT work" if outcomes else "SAVEPOINT work")
            try:
                outcomes.append(write.work(tx))
            except Exception as error:
                if connection.closed or isinstance(error, _CONFLICTS):
                    raise
                connection.execute("ROLLBACK TO work")
                ours = isinstance(error, (psycopg.Error, *GARBLED))
                outcomes.append(self._server.explain(error) if ours else error)
        self._rung |= tx.rung
        try:
            connection.commit()
        except psycopg.Error:
            self._sent = outcomes if connection.closed else None
            raise
        return outcomes

    def _persist(self, attempt: Callable[[Connection, int], T]) -> T:
        """Tries until it succeeds. `attempt` is told how many conflicts it has had."""
        deadline, conflicts = time.monotonic() + PATIENCE_SECONDS, 0
        with self._server.explained():
            while True:
                lost = True
                try:
                    with self._pool.connection() as connection:
                        try:
                            return attempt(connection, conflicts)
                        finally:
                            lost = connection.closed
                except _CONFLICTS:
                    conflicts += 1
                    time.sleep(random.uniform(0, CONFLICT_PAUSE_SECONDS))
                except psycopg.Error as error:
                    if not lost or isinstance(error, PoolClosed) or time.monotonic() > deadline:
                        if isinstance(error, PoolTimeout):
                            # The pool does not say why it has no connection.
                            self._server.connect().close()
                        raise
                    time.sleep(RETRY_SECONDS)

    def _changed(self) -> bool:
        rung, self._rung = self._rung, False
        if heard := self._presence.heard.is_set():
            self._presence.heard.clear()
        return rung or heard

    def _disconnect(self) -> None:
        self._pool.close()
        self._presence.close()
        self._holders.close()
