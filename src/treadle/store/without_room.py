"""Reads a SQLite store on a disk so full that it cannot be opened, for want of its WAL's index."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from treadle.core.errors import StoreError
from treadle.store.database import Tx
from treadle.store.migrate import Migrating, scripts
from treadle.store.sqlite import FILE_NAME


@contextmanager
def view(home: Path) -> Iterator[Tx]:
    """With nothing in the WAL, the file is the whole store, and no runner has written lately."""
    path, wal = home / FILE_NAME, home / f"{FILE_NAME}-wal"
    full = StoreError(f"the disk of {home} is full", "Free a little room there, and try again.")
    if wal.exists() and wal.stat().st_size:
        raise full
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as connection:
            connection.text_factory = lambda text: text.decode(errors="replace")
            if connection.execute("PRAGMA user_version").fetchone() != (len(scripts()),):
                raise full
            yield Migrating(connection.execute)
    except sqlite3.Error:
        raise full from None
