"""Which sessions are the fleet's. Whether one has work follows from its row and its mail."""

from treadle.store import sessions
from treadle.store.database import Tx


def enlist(tx: Tx, id: str) -> None:
    """From now on, only workers drive this root session and its descendants."""
    tx.ring()
    tx.run("UPDATE sessions SET detached = ? WHERE id = ?", sessions.FLEET, id)


def has(tx: Tx, id: str) -> bool:
    query = "SELECT 1 FROM sessions WHERE id = ? AND detached = ?"
    return tx.one(query, sessions.root_of(id), sessions.FLEET) is not None


def unread(tx: Tx, root: str) -> dict[int, str]:
    """The type of each piece of mail that waits in a tree, by its id."""
    return dict(
        tx.all(
            "SELECT mailbox.id, type FROM sessions JOIN mailbox ON session = sessions.id "
            "WHERE root = ? AND state = 'pending'",
            root,
        )
    )
