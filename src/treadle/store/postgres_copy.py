"""Copies a store between SQLite and PostgreSQL, all of it or nothing."""

import hashlib
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path

from treadle.core.errors import SessionBusy, StoreError, UsageError
from treadle.store import migrate
from treadle.store.database import URL_VARIABLE
from treadle.store.holders import RUNNERS, Holders
from treadle.store.postgres_schema import Connection, PostgresServer, storable
from treadle.store.sqlite import BUSY_SECONDS, FILE_NAME

_TABLES = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'"


def copy_store(home: Path, url: str) -> dict[str, int]:
    """Copies the home's store into PostgreSQL, and returns each table's number of rows."""
    server, path = PostgresServer(url), home / FILE_NAME
    if not path.exists():
        raise UsageError(f"there is no {path} to copy", "TREADLE_HOME names the home.")
    try:
        with closing(sqlite3.connect(path, BUSY_SECONDS, isolation_level=None)) as source:
            # It writes nothing, and keeps everyone else from writing meanwhile.
            source.execute("BEGIN IMMEDIATE")
            _check_source(source, path)
            with server.explained(), server.connect() as target:
                server.migrate(target)
                with target.transaction():
                    return _copy(source, target, server.name)
    except sqlite3.Error as error:
        raise StoreError(f"cannot read {path}: {error}", "Nothing was copied.") from None


def dump(url: str, target: sqlite3.Connection) -> None:
    """Fills an empty SQLite database from one view of the store."""
    server = PostgresServer(url)
    with server.explained(), server.connect() as source:
        version = server.migrate(source)
        schema = ";".join(script.read_text() for script in migrate.scripts())
        target.executescript(f"{schema}; PRAGMA user_version = {version}")
        source.execute("SET idle_in_transaction_session_timeout = 0")
        source.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        for (table,) in target.execute(_TABLES).fetchall():
            columns = _columns(target, table)
            rows = source.cursor().stream(f"SELECT {', '.join(columns)} FROM {table}", binary=True)
            target.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * len(columns))})", rows)


def _columns(database: sqlite3.Connection, table: str) -> list[str]:
    return [row[1] for row in database.execute(f"PRAGMA table_info({table})")]


def _check_source(source: sqlite3.Connection, path: Path) -> None:
    known = len(migrate.scripts())
    if migrate.version_of(source, path, known) < known:
        raise UsageError(
            f"{path} has an older format",
            f"Run `treadle sessions` once without {URL_VARIABLE}, which upgrades it.",
        )
    holders = Holders(path.with_name(RUNNERS))
    for id, holder in source.execute("SELECT id, holder FROM sessions WHERE holder IS NOT NULL"):
        if holders.alive(holder):
            raise SessionBusy(f"session {id} is running", "Let it finish or stop it, then copy.")


def _copy(source: sqlite3.Connection, target: Connection, name: str) -> dict[str, int]:
    target.execute("SET idle_in_transaction_session_timeout = 0; LOCK format IN EXCLUSIVE MODE")
    tables = [table for (table,) in source.execute(_TABLES)]
    for table in tables:
        if target.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchone():
            raise UsageError(f"{name} is not empty: it has {table}", "Copy into a new database.")
    counts = {table: _copy_table(source, target, table) for table in tables}
    for table, last in source.execute("SELECT name, seq FROM sqlite_sequence WHERE seq > 0"):
        target.execute("SELECT setval(pg_get_serial_sequence(%s, 'id'), %s)", [table, last])
    return counts


def _copy_table(source: sqlite3.Connection, target: Connection, table: str) -> int:
    columns = ", ".join(_columns(source, table))
    everything = f"SELECT {columns} FROM {table}"
    with target.cursor().copy(f"COPY {table} ({columns}) FROM STDIN") as copy:
        for row in source.execute(everything):
            copy.write_row([storable(value) for value in row])
    count, digest = _digest(source.execute(everything))
    if _digest(target.cursor().stream(everything, binary=True)) != (count, digest):
        raise StoreError(f"the copy of {table} differs from the original", "Nothing was copied.")
    return count


def _digest(rows: Iterable[Sequence[object]]) -> tuple[int, int]:
    """The number of rows and the sum of their hashes, which is the same in any order."""
    count = total = 0
    for row in rows:
        count += 1
        total += int.from_bytes(hashlib.sha256(ascii([*map(storable, row)]).encode()).digest())
    return count, total
