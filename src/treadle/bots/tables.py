"""The people who talk to Treadle through a chat service, and what is to be sent to them."""

from typing import NamedTuple

from treadle.store.database import Tx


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
    # None for an item of the inbox, whose id is the key.
    text: str | None
    parts_sent: int


def following(tx: Tx, peer: Peer) -> Following | None:
    row = tx.one("SELECT session, seq FROM chat_peers WHERE service = ? AND peer = ?", *peer)
    return Following(*row) if row else None


def follow(tx: Tx, peer: Peer, session: str, seq: int) -> None:
    tx.run("DELETE FROM chat_peers WHERE service = ? AND peer = ?", *peer)
    tx.run("INSERT INTO chat_peers VALUES (?, ?, ?, ?)", *peer, session, seq)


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


def unposted_items(tx: Tx, peer: Peer) -> list[str]:
    """Lists the open questions and the alerts of runs that the peer has not been sent."""
    rows = tx.all(
        "SELECT id FROM (SELECT id, at FROM questions UNION ALL "
        "SELECT id, at FROM findings WHERE state = 'open' AND loop = '') AS items "
        "WHERE NOT EXISTS (SELECT 1 FROM chat_outbox "
        "WHERE service = ? AND peer = ? AND key = items.id) ORDER BY at",
        *peer,
    )
    return [id for (id,) in rows]


def next_outgoing(tx: Tx, peer: Peer) -> Outgoing | None:
    row = tx.one(
        "SELECT id, key, text, parts_sent FROM chat_outbox "
        "WHERE service = ? AND peer = ? AND done = 0 ORDER BY id LIMIT 1",
        *peer,
    )
    return Outgoing(*row) if row else None


def count_part(tx: Tx, outgoing: Outgoing) -> None:
    sent = outgoing.parts_sent + 1
    tx.run("UPDATE chat_outbox SET parts_sent = ? WHERE id = ?", sent, outgoing.id)


def finish(tx: Tx, outgoing: Outgoing) -> None:
    tx.run("UPDATE chat_outbox SET done = 1, text = '' WHERE id = ?", outgoing.id)
