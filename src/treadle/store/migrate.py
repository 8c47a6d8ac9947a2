"""The store's format. Version N is what `migrations/001.sql` to `N.sql` make, applied in order."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from treadle.core.errors import StoreError

MIGRATIONS = Path(__file__).with_name("migrations")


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
    steps = scripts()
    version = version_of(connection, path, len(steps))
    connection.execute("PRAGMA journal_mode = WAL")
    if 0 < version < len(steps):
        _back_up(connection, path.with_name(f"{path.name}.format-{version}.backup"))
    if due := ";".join(step.read_text() for step in steps[version:]):
        connection.executescript(
            f"BEGIN IMMEDIATE; {due}; PRAGMA user_version = {len(steps)}; COMMIT"
        )
    return len(steps)


def _back_up(connection: sqlite3.Connection, target: Path) -> None:
    unfinished = target.with_suffix(".partial")
    unfinished.unlink(missing_ok=True)
    unfinished.touch(0o600)
    with closing(sqlite3.connect(unfinished)) as copy:
        connection.backup(copy)
    os.replace(unfinished, target)
