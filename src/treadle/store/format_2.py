"""Fills in what `migrations/002.sql` adds, one row at a time.

Format 1 has no checksums, so a row gets one only if it is what Treadle could have written. Any
other stays as it is, and is damaged from now on.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from treadle.core import events as ev
from treadle.core import mail
from treadle.core.errors import SessionDamaged
from treadle.store import contents, events, log
from treadle.store.database import GARBLED, Tx, row_checksum


def fill(tx: Tx) -> None:
    for (session,) in tx.all("SELECT DISTINCT session FROM events"):
        _seal_log(tx, session)
    _seal(tx, "mailbox", "key", msgspec.json.Decoder(mail.Body).decode)
    _seal(tx, "questions", "id", msgspec.json.Decoder(ev.Question).decode)
    compacted = tx.all("SELECT session FROM checkpoints")
    tx.run("DELETE FROM checkpoints")
    for (session,) in compacted:
        with suppress(SessionDamaged):
            log.save_checkpoint(tx, session)


def _seal_log(tx: Tx, session: str) -> None:
    # Only an import brings events of unknown types, and it ends with a `forked`.
    start = b'{"type":"forked"'
    (copied,) = tx.one(
        "SELECT coalesce(max(seq), 0) FROM events "
        f"WHERE session = ? AND substr(body, 1, {len(start)}) = ?",
        session,
        start,
    )
    for seq, at, body in _rows(tx, session):
        event = _read(body, ev.decode_event)
        if event and isinstance(at, float) and (seq < copied or not isinstance(event, ev.Foreign)):
            body = contents.put(tx, session, seq, body)
            tx.run(
                "UPDATE events SET body = ?, checksum = ? WHERE session = ? AND seq = ?",
                *(body, row_checksum(session, events.checksum_key(seq, at), body), session, seq),
            )


def _rows(tx: Tx, session: str) -> Iterator[Any]:
    """Yields a log's rows. Any can hold images, so each is fetched alone."""
    query = "SELECT seq, at, body FROM events WHERE session = ? AND seq > ? ORDER BY seq LIMIT 1"
    row = tx.one(query, session, 0)
    while row:
        yield row
        row = tx.one(query, session, row[0])


def _seal(tx: Tx, table: str, column: str, decode: Callable[[bytes], Any]) -> None:
    for (id,) in tx.all(f"SELECT id FROM {table} WHERE body IS NOT NULL"):
        row = tx.one(f"SELECT session, {column}, body FROM {table} WHERE id = ?", id)
        if row and _read(row[2], decode):
            tx.run(f"UPDATE {table} SET checksum = ? WHERE id = ?", row_checksum(*row), id)


def _read(body: object, decode: Callable[[bytes], Any]) -> Any:
    """Decodes a body whole, or gives None. A decoder would skip a field with a damaged name."""
    if not isinstance(body, bytes):
        return None
    try:
        value = decode(body)
        known = value.fields if isinstance(value, ev.Foreign) else value
        kept = _has_fields(msgspec.to_builtins(known, str_keys=True), msgspec.json.decode(body))
    except (*GARBLED, RecursionError):
        return None
    return value if kept else None


def _has_fields(known: Any, stored: Any) -> bool:
    if isinstance(stored, dict):
        # A run's options can have any name, and decoding moves some of them into its grant.
        fields = stored.keys() - {"options"} if "grant" in stored else stored
        return all(name in known and _has_fields(known[name], stored[name]) for name in fields)
    return not isinstance(stored, list) or all(map(_has_fields, known, stored))
