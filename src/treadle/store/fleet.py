"""What a worker asks of the store. Whether a session has work follows from its row and its mail."""

from treadle.store import sessions
from treadle.store.database import Tx

# A submitter takes the lease once, and gives it up.
SUBMITTED_EPOCH = 2


def fresh(tx: Tx) -> list[str]:
    """The sessions that nobody has held since they were submitted, the oldest first."""
    rows = tx.all(
        "SELECT id FROM sessions WHERE status IN ('running', 'queued') AND detached = ? "
        "AND epoch <= ? ORDER BY created",
        sessions.FLEET,
        SUBMITTED_EPOCH,
    )
    return [id for (id,) in rows]


def unread(tx: Tx, root: str) -> dict[int, str]:
    """The type of each piece of mail that waits in a tree, by its id."""
    return dict(
        tx.all(
            "SELECT mailbox.id, type FROM sessions JOIN mailbox ON session = sessions.id "
            "WHERE root = ? AND state = 'pending'",
            root,
        )
    )


def answers_taken_below(tx: Tx, root: str) -> int:
    """How many answers the root's descendants have taken from their mailboxes."""
    (count,) = tx.one(
        "SELECT count(*) FROM sessions JOIN mailbox ON session = sessions.id "
        "WHERE root = ? AND session != root AND type = 'answer' AND state = 'delivered'",
        root,
    )
    return int(count)
