"""The store's format. Version N is what `migrations/001.sql` to `N.sql` make, applied in order."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from treadle.core.errors import StoreError
from treadle.store.database import Tx

CHECKPOINT_TRIES = 200
CHECKPOINT_PAUSE_SECONDS = 0.05
MIGRATIONS = Path(__file__).with_name("migrations")


class BareTx(Tx):
    """A transaction on a bare connection, to which no runner is known."""

    def __init__(self, execute: Callable[[str, tuple[object, ...]], Any]) -> None:
        self._execute = execute

    def run(self, sql: str, *parameters: object) -> int:
        return int(self._execute(sql, parameters).rowcount)

    def all(self, sql: str, *parameters: object) -> list[Any]:
        return list(self._execute(sql, parameters).fetchall())

    def alive(self, holder: str | None) -> bool:
        return False


def fill(tx: Tx, version: int) -> None:
    """Does what SQL cannot for a store that had this version, after all the scripts."""
    if version == 1:
        from treadle.store import format_2

        format_2.fill(tx)


def scripts() -> list[Path]:
    return sorted(MIGRATIONS.glob("*.sql"))


def version_of(connection: sqlite3.Connection, path: Path, known: int) -> int:
    return readable(str(path), connection.execute("PRAGMA user_version").fetchone()[0], known)


def readable(store: str, version: int, known: int) -> int:
    if version > known:
        raise StoreError(
            f"{store} has format {version}, and this Treadle reads formats up to {known}",
            "Upgrade Treadle. The store has not been changed.",
        )
    return version


def migrate(connection: sqlite3.Connection, path: Path) -> int:
    """Brings the store to the latest version, and returns it. One process at a time may call it."""
    known = scripts()
    version = version_of(connection, path, len(known))
    connection.execute("PRAGMA journal_mode = WAL")
    if version == len(known):
        return version
    if version:
        target = path.with_name(f"{path.name}.format-{version}.backup")
        for cut_short in path.parent.glob(f"{target.name}.*"):
            cut_short.unlink()
        with new_database(target, overwrite=True) as copy:
            connection.backup(copy)
    due = ";".join(script.read_text() for script in known[version:])
    # Closing the connection, as a crash does, takes all of it back.
    connection.executescript(f"BEGIN IMMEDIATE; {due}; PRAGMA user_version = {len(known)}")
    fill(BareTx(connection.execute), version)
    connection.commit()
    if version:
        shrink(connection)
    return len(known)


def backups(path: Path) -> list[Path]:
    """The copies that migrations made of this store."""
    return sorted(path.parent.glob(f"{path.name}.format-*.backup"))


def shrink(connection: sqlite3.Connection) -> bool:
    """Drops the free pages and empties the WAL. False if a reader kept it from the latter."""
    # It needs space for a second copy. Without that, free pages stay, and hold only zeros.
    with suppress(sqlite3.DatabaseError):
        connection.execute("VACUUM")
    for _ in range(CHECKPOINT_TRIES):
        busy, pages, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        # SQLite waits for readers, but not for another's checkpoint, which a VACUUM sets off.
        if not (busy and pages == -1):
            break
        time.sleep(CHECKPOINT_PAUSE_SECONDS)
    return not busy


@contextmanager
def new_database(target: Path, overwrite: bool) -> Iterator[sqlite3.Connection]:
    """Makes a SQLite file for the owner only. It appears whole and on the disk, or not at all."""
    import tempfile

    descriptor, unfinished = tempfile.mkstemp(".partial", f"{target.name}.", target.parent)
    os.close(descriptor)
    try:
        with closing(sqlite3.connect(unfinished)) as database:
            yield database
            database.commit()
            database.execute("PRAGMA journal_mode = DELETE")
        if not overwrite:
            target.touch(0o600, exist_ok=False)
        os.replace(unfinished, target)
        os.fsync(folder := os.open(target.parent, os.O_RDONLY))
        os.close(folder)
    finally:
        Path(unfinished).unlink(missing_ok=True)
