"""The store as one SQLite file, which any number of processes share."""

import asyncio
import fcntl
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from treadle.core.errors import StoreError
from treadle.store.database import GARBLED, Database, PendingWrite, T, Tx
from treadle.store.holders import RUNNERS, Holders
from treadle.store.migrate import BareTx, backups, migrate, scripts, shrink, version_of

FILE_NAME = "store.db"
BUSY_SECONDS = 60
_FAULTS = (sqlite3.Error, *GARBLED)


class _Transaction(BareTx):
    def __init__(self, connection: sqlite3.Connection, holders: Holders) -> None:
        super().__init__(connection.execute)
        self.connection = connection
        self._holders = holders

    def alive(self, holder: str | None) -> bool:
        return holder is not None and self._holders.alive(holder)


class Sqlite(Database):
    def __init__(self, home: Path) -> None:
        self.path = home / FILE_NAME
        self._holders = Holders(home / RUNNERS)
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
            self._seen = self._data_version()
        # The data's version when the format was last checked, and when a commit just now began.
        self._checked: int | None = None
        self._at_commit: int | None = None
        super().__init__(readers=1)

    @property
    def holder(self) -> str:
        with self._explained():
            return self._holders.mine

    async def check(self) -> str:
        (verdict,) = await self.read(lambda tx: tx.one("PRAGMA quick_check"))
        if verdict != "ok":
            raise StoreError(f"damaged: {verdict}", "Restore it from a backup.")
        return "intact"

    async def wipe(self) -> None:
        await asyncio.to_thread(self._wipe)

    def _wipe(self) -> None:
        with self._explained(), closing(self._connect().connection) as connection:
            for backup in backups(self.path):
                _forget_deleted(connection, backup)
            if not shrink(connection):
                raise StoreError(
                    f"another process is reading {self.path}, so its WAL still holds deleted rows",
                    "They go when the last Treadle process ends.",
                )

    def _view(self, work: Callable[[Tx], T]) -> T:
        with self._explained():
            self._reader.run("BEGIN")
            try:
                return work(self._reader)
            finally:
                self._reader.connection.rollback()

    def _disconnect(self) -> None:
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
        connection.execute("PRAGMA secure_delete = ON")
        # One damaged text must not fail a query over every session.
        connection.text_factory = lambda text: text.decode(errors="replace")
        return _Transaction(connection, self._holders)

    def _attempt(self, batch: list[PendingWrite]) -> list[Any]:
        try:
            return self._commit(batch)
        except (StoreError, OSError, *_FAULTS) as error:
            with suppress(sqlite3.Error):
                self._writer.connection.rollback()
            return [error if isinstance(error, StoreError) else self._explain(error)] * len(batch)

    def _commit(self, batch: list[PendingWrite]) -> list[Any]:
        tx = self._writer
        # A savepoint copies each page that its write touches, and few batches hold a failure.
        self._begin()
        try:
            outcomes = [write.work(tx) for write in batch]
        except sqlite3.OperationalError:
            raise
        except Exception:
            tx.connection.rollback()
            self._begin()
            outcomes = [self._in_savepoint(write) for write in batch]
        tx.run("COMMIT")
        return outcomes

    def _begin(self) -> None:
        self._writer.run("BEGIN IMMEDIATE")
        self._at_commit = self._data_version()
        if self._at_commit != self._checked:
            version_of(self._writer.connection, self.path, self._format)
            self._checked = self._at_commit

    def _data_version(self) -> int:
        """Reads a number that changes whenever another connection commits."""
        return int(self._writer.connection.execute("PRAGMA data_version").fetchone()[0])

    def _in_savepoint(self, write: PendingWrite) -> Any:
        tx = self._writer
        tx.run("SAVEPOINT work")
        try:
            outcome = write.work(tx)
        except sqlite3.OperationalError:
            raise
        except Exception as error:
            tx.run("ROLLBACK TO work")
            outcome = self._explain(error) if isinstance(error, _FAULTS) else error
        tx.run("RELEASE work")
        return outcome

    def _changed(self) -> bool:
        before, rung, self._writer.rung = self._seen, self._writer.rung, False
        if self._at_commit is not None:
            self._seen, self._at_commit = self._at_commit, None
        else:
            # A store that cannot be read says so to whoever uses it next.
            with suppress(sqlite3.Error):
                self._seen = self._data_version()
        return rung or self._seen != before

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (*_FAULTS, OSError) as error:
            raise self._explain(error) from error

    def _explain(self, error: Exception) -> StoreError:
        code = getattr(error, "sqlite_errorname", "")
        if isinstance(error, GARBLED) or code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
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
            "See that its disk has free space and that you may write there, then resume. "
            "What was committed is safe.",
        )


def _forget_deleted(store: sqlite3.Connection, backup: Path) -> None:
    """Takes the sessions that the store no longer has out of a migration's backup."""
    store.execute("ATTACH ? AS old", [str(backup)])
    store.execute("PRAGMA old.secure_delete = ON")
    columns = store.execute(
        "SELECT tables.name, columns.name FROM old.sqlite_schema AS tables, "
        "pragma_table_info(tables.name, 'old') AS columns "
        "WHERE tables.type = 'table' AND columns.name IN ('session', 'task')"
    ).fetchall()
    gone = "SELECT id FROM old.sessions EXCEPT SELECT id FROM main.sessions"
    store.execute("BEGIN")
    for table, column in [*columns, ("sessions", "id")]:
        deleted = store.execute(f"DELETE FROM old.{table} WHERE {column} IN ({gone})").rowcount
    if deleted:
        store.execute("DELETE FROM old.chat_outbox")
    store.commit()
    if deleted:
        with suppress(sqlite3.DatabaseError):
            store.execute("VACUUM old")
    store.execute("DETACH old")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Locks the home: SQLite does not wait for a process that is switching a new file to WAL."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def view_on_full_disk(home: Path) -> Iterator[Tx]:
    """Reads a store on a disk so full that SQLite cannot make its WAL's index.

    With nothing in the WAL, the file is the whole store, and no runner has written lately.
    """
    path, wal = home / FILE_NAME, home / f"{FILE_NAME}-wal"
    full = StoreError(f"the disk of {home} is full", "Free a little space there, and try again.")
    if wal.exists() and wal.stat().st_size:
        raise full
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as connection:
            connection.text_factory = lambda text: text.decode(errors="replace")
            if connection.execute("PRAGMA user_version").fetchone() != (len(scripts()),):
                raise full
            yield BareTx(connection.execute)
    except sqlite3.Error:
        raise full from None
