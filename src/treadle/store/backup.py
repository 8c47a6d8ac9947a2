"""A copy of the whole store in one SQLite file, made while others write to it."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from treadle.core.errors import StoreError, UsageError
from treadle.store.database import needing_postgres
from treadle.store.migrate import new_database
from treadle.store.sqlite import BUSY_SECONDS, FILE_NAME


def back_up(home: Path, url: str, target: Path, overwrite: bool) -> int:
    """Copies the database at `url`, or else the home's. Returns the number of root sessions."""
    store = home / FILE_NAME
    if os.path.realpath(target).removesuffix("-wal").removesuffix("-shm") == str(store.resolve()):
        raise UsageError(f"{target} is part of the store itself", "Choose another file.")
    if target.exists() and not target.is_file():
        raise UsageError(f"{target} is not a regular file", "Choose another file.")
    if os.path.lexists(target) and not overwrite:
        raise UsageError(f"{target} exists", "Choose another file, or replace it with --force.")
    if not (url or store.exists()):
        raise UsageError(f"there is no {store} to back up", "TREADLE_HOME names the home.")
    try:
        with new_database(target, overwrite) as copy:
            _fill(copy, store, url)
            _mark_unfinished(copy)
            (count,) = copy.execute("SELECT count(*) FROM sessions WHERE parent IS NULL").fetchone()
    except (sqlite3.Error, OSError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise StoreError(
            f"cannot back the store up to {target}: {reason}",
            "See that its folder exists, has space and may be written to. Nothing was replaced.",
        ) from None
    return int(count)


def _fill(copy: sqlite3.Connection, store: Path, url: str) -> None:
    if url:
        with needing_postgres():
            from treadle.store.postgres_copy import dump
        return dump(url, copy)
    with closing(sqlite3.connect(store, BUSY_SECONDS)) as source:
        return source.backup(copy)


def _mark_unfinished(copy: sqlite3.Connection) -> None:
    """Marks the runs under way: once restored, they may lack calls that have taken effect."""
    copy.execute("UPDATE sessions SET holder = NULL")
    copy.execute(
        "UPDATE sessions SET backed_up = 1 WHERE parent IS NULL "
        "AND status NOT IN ('completed', 'failed', 'stopped') AND id IN (SELECT root FROM sessions "
        "WHERE status IN ('running', 'queued') OR id IN "
        "(SELECT session FROM mailbox WHERE state = 'pending' AND type = 'answer'))"
    )
