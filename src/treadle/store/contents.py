"""Images and other large values, each stored once however many events and sessions hold it.

A stored body is JSON in which a reference stands for each such value. A reference is a string that
begins with an escaped slash, which our encoder never writes, so no text can pass for one.
"""

import hashlib
import re
from contextlib import suppress

import msgspec

from treadle.core.regex import lazy_compile
from treadle.store.database import GARBLED, Tx

LARGE_BYTES = 4096
# Nearly every session has the same system prompt and tools, so less is worth sharing there.
SHARED_BYTES = 256

_STRING = lazy_compile(rb'"(?:[^"\\]++|\\.)*+"')
_REFERENCE = lazy_compile(rb'"\\/contents/([0-9a-f]{64})"')


class _Context(msgspec.Struct):
    """A `context_started`, or something that holds one."""

    system: msgspec.Raw = msgspec.Raw()
    tools: msgspec.Raw = msgspec.Raw()
    context: "_Context | None" = None


def put(tx: Tx, session: str, seq: int, body: bytes) -> bytes:
    """Stores the large values in this JSON, and returns it with references in their place."""

    def shared(found: re.Match[bytes]) -> bytes:
        return found[0] if len(found[0]) < LARGE_BYTES else _keep(tx, session, seq, found[0])

    for value in _context_values(body):
        body = body.replace(value, _keep(tx, session, seq, value), 1)
    return body if len(body) < LARGE_BYTES else _STRING.sub(shared, body)


def _context_values(body: bytes) -> list[bytes]:
    if b',"system":"' in body:
        with suppress(*GARBLED):
            holder = msgspec.json.decode(body, type=_Context)
            context = holder.context or holder
            values = (context.system, context.tools)
            return [bytes(value) for value in values if len(value) >= SHARED_BYTES]
    return []


def _keep(tx: Tx, session: str, seq: int, value: bytes) -> bytes:
    digest = hashlib.sha256(value).hexdigest()
    # A copy that is damaged is replaced, for every session that shares it.
    if _stored(tx, digest) != value:
        replacing = "ON CONFLICT (digest) DO UPDATE SET body = excluded.body"
        tx.run(f"INSERT INTO contents VALUES (?, ?) {replacing}", digest, value)
    tx.run("INSERT INTO content_uses VALUES (?, ?, ?) ON CONFLICT DO NOTHING", session, digest, seq)
    return b'"\\/contents/%b"' % digest.encode()


def _stored(tx: Tx, digest: str) -> object:
    row = tx.one("SELECT body FROM contents WHERE digest = ?", digest)
    return row[0] if row else None


def expanded(tx: Tx, body: bytes) -> tuple[bytes, bool]:
    """The JSON that `put` was given, and whether it is whole. A damaged value is left empty."""
    pieces, whole = _REFERENCE.split(body), True
    for index in range(1, len(pieces), 2):
        digest = pieces[index].decode()
        value = _stored(tx, digest)
        if not isinstance(value, bytes) or hashlib.sha256(value).hexdigest() != digest:
            value, whole = b"[]" if pieces[index - 1].endswith(b'"tools":') else b'""', False
        pieces[index] = value
    return b"".join(pieces), whole


def share(tx: Tx, origin: str, session: str, last: int) -> None:
    """Gives a session the contents of another's events up to `last`, which it has copied."""
    uses = "SELECT ?, digest, seq FROM content_uses WHERE session = ? AND seq <= ?"
    tx.run(f"INSERT INTO content_uses {uses}", session, origin, last)


def release(tx: Tx, session: str) -> None:
    """Deletes the contents that only this session has."""
    tx.run(
        "DELETE FROM contents WHERE digest IN (SELECT digest FROM content_uses WHERE session = ?) "
        "AND NOT EXISTS (SELECT 1 FROM content_uses AS other "
        "WHERE other.digest = contents.digest AND other.session != ?)",
        session,
        session,
    )
    tx.run("DELETE FROM content_uses WHERE session = ?", session)
