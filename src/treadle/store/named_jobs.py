"""The jobs that no log names, such as a hook's, whose key is worked out anew after a crash.

Each is a key that is used up in its session's mailbox, so it is deleted with the session.
"""

import time

from treadle.store.database import Tx

# In the place of a session, for a job that belongs to none.
NO_SESSION = ""
_TYPE = "named_job"


def has(tx: Tx, session: str, key: str) -> bool:
    query = "SELECT 1 FROM mailbox WHERE session = ? AND key = ?"
    return tx.one(query, session, f"{_TYPE}:{key}") is not None


def add(tx: Tx, session: str, key: str) -> None:
    tx.run(
        "INSERT INTO mailbox (session, key, type, at, state) VALUES (?, ?, ?, ?, 'delivered') "
        "ON CONFLICT (session, key) DO NOTHING",
        session,
        f"{_TYPE}:{key}",
        _TYPE,
        time.time(),
    )


def of(tx: Tx, session: str) -> set[str]:
    rows = tx.all("SELECT key FROM mailbox WHERE session = ? AND type = ?", session, _TYPE)
    return {key.removeprefix(f"{_TYPE}:") for (key,) in rows}


def expire(tx: Tx, before: float) -> None:
    """Forgets the jobs of no session that were added before that time."""
    query = "DELETE FROM mailbox WHERE session = ? AND type = ? AND at < ?"
    tx.run(query, NO_SESSION, _TYPE, before)


def forget(tx: Tx, session: str, key: str) -> None:
    tx.run("DELETE FROM mailbox WHERE session = ? AND key = ?", session, f"{_TYPE}:{key}")
