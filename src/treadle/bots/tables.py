"""The people who talk to Treadle through a chat service, and what is to be sent to them."""

import time
from typing import NamedTuple

from treadle.store.database import Tx
from treadle.store.sessions import MANAGED, SessionRow

# The key of the row whose text says when the peer began to get findings.
SINCE = "since"
# How the key of an ending begins, where the peer does not follow its session.
ENDING = "ending:"
# As `parts_sent`, it keeps a row from being sent until `news` has decided.
HELD = -1
_UNPOSTED = "NOT EXISTS (SELECT 1 FROM chat_outbox WHERE service = ? AND peer = ? AND key = {}.id)"
# A run's alert is worth sending however old, since it goes by itself with its cause.
UNPOSTED_FINDINGS = (
    "WHERE state = 'open' AND (loop = '' OR at >= ?) "
    f"AND {_UNPOSTED.format('findings')} ORDER BY at"
)


class Peer(NamedTuple):
    service: str
    id: str


class Following(NamedTuple):
    session: str
    # The endings up to this event are in the outbox, or came before the peer did.
    seq: int


class Outgoing(NamedTuple):
    id: int
    key: str
    # None for an item of the inbox, whose id is the key, and for an ending that the key names.
    text: str | None
    parts_sent: int


def following(tx: Tx, peer: Peer) -> Following | None:
    row = tx.one("SELECT session, seq FROM chat_peers WHERE service = ? AND peer = ?", *peer)
    return Following(*row) if row else None


def follow(tx: Tx, peer: Peer, session: str, seq: int) -> None:
    tx.run("DELETE FROM chat_peers WHERE service = ? AND peer = ?", *peer)
    tx.run("INSERT INTO chat_peers VALUES (?, ?, ?, ?)", *peer, session, seq)
    tx.run(
        "INSERT INTO chat_outbox (service, peer, key, text, done) VALUES (?, ?, ?, ?, 1) "
        "ON CONFLICT (service, peer, key) DO NOTHING",
        *(*peer, SINCE, repr(time.time())),
    )


def since(tx: Tx, peer: Peer) -> float | None:
    query = "SELECT text FROM chat_outbox WHERE service = ? AND peer = ? AND key = ?"
    return float(row[0]) if (row := tx.one(query, *peer, SINCE)) else None


def hold_ending(tx: Tx, row: SessionRow) -> None:
    """Joins the commit of an ending, for each peer who will not hear of it from their session."""
    tx.run(
        "INSERT INTO chat_outbox (service, peer, key, parts_sent, done) "
        f"SELECT service, peer, ?, {HELD}, 0 FROM chat_peers WHERE session NOT IN (?, ?) "
        "ON CONFLICT (service, peer, key) DO NOTHING",
        *(f"{ENDING}{row.id}:{row.seq}:{row.created}", row.id, MANAGED.get(row.settings) or ""),
    )


def ending_in(key: str) -> tuple[str, int]:
    """Returns the session and the event that an ending's key names."""
    session, seq, _ = key.removeprefix(ENDING).rsplit(":", 2)
    return session, int(seq)


def held(tx: Tx, peer: Peer) -> list[str]:
    query = "SELECT key FROM chat_outbox WHERE service = ? AND peer = ? AND done = 0"
    return [key for (key,) in tx.all(f"{query} AND parts_sent = {HELD} ORDER BY id", *peer)]


def release(tx: Tx, peer: Peer, key: str) -> None:
    """Has an item of the inbox, or an ending that is held, sent."""
    post(tx, peer, key, None)
    where = "WHERE service = ? AND peer = ? AND key = ?"
    tx.run(f"UPDATE chat_outbox SET parts_sent = 0 {where} AND parts_sent = {HELD}", *peer, key)


def use_up(tx: Tx, peer: Peer, key: str) -> None:
    """Sees to it that nothing is sent under the key, even if it is held."""
    post(tx, peer, key, "")
    tx.run("UPDATE chat_outbox SET done = 1 WHERE service = ? AND peer = ? AND key = ?", *peer, key)


def post(tx: Tx, peer: Peer, key: str, text: str | None) -> None:
    """Adds to the outbox, unless the key is used. An empty text only uses up the key."""
    tx.ring()
    tx.run(
        "INSERT INTO chat_outbox (service, peer, key, text, done) VALUES (?, ?, ?, ?, ?) "
        "ON CONFLICT (service, peer, key) DO NOTHING",
        *peer,
        key,
        text and text.replace("\0", ""),
        int(text == ""),
    )


def is_used(tx: Tx, peer: Peer, key: str) -> bool:
    query = "SELECT 1 FROM chat_outbox WHERE service = ? AND peer = ? AND key = ?"
    return tx.one(query, *peer, key) is not None


def unposted_questions(tx: Tx, peer: Peer) -> list[str]:
    query = f"SELECT id FROM questions WHERE {_UNPOSTED.format('questions')} ORDER BY at"
    return [id for (id,) in tx.all(query, *peer)]


def next_outgoing(tx: Tx, peer: Peer) -> Outgoing | None:
    row = tx.one(
        "SELECT id, key, text, parts_sent FROM chat_outbox "
        "WHERE service = ? AND peer = ? AND done = 0 AND parts_sent >= 0 ORDER BY id LIMIT 1",
        *peer,
    )
    return Outgoing(*row) if row else None


def count_part(tx: Tx, outgoing: Outgoing) -> None:
    sent = outgoing.parts_sent + 1
    tx.run("UPDATE chat_outbox SET parts_sent = ? WHERE id = ?", sent, outgoing.id)


def finish(tx: Tx, outgoing: Outgoing) -> None:
    tx.run("UPDATE chat_outbox SET done = 1, text = '' WHERE id = ?", outgoing.id)
