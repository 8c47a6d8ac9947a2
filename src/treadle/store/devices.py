"""Paired browsers, and the single-use codes that pair them.

A device has two secrets. Its cookie lets it read. Its proof, which the page's script keeps, lets
it change things: a browser sends a cookie to every port of a host, and to us at any site's bidding.
"""

import hashlib
import secrets
import time
from typing import NamedTuple

from treadle.core.content import Value
from treadle.core.errors import NotFound
from treadle.core.text import one_line
from treadle.store.database import Tx

CODE_SECONDS = 300
NAME_LENGTH = 60


class Device(Value, frozen=True):
    id: str
    name: str
    created: float
    seen: float


class Secrets(NamedTuple):
    cookie: str
    proof: str


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def new_code(tx: Tx) -> str:
    code, now = secrets.token_urlsafe(24), time.time()
    tx.run("DELETE FROM pairings WHERE expires <= ?", now)
    tx.run("INSERT INTO pairings VALUES (?, ?)", _hash(code), now + CODE_SECONDS)
    return code


def pair(tx: Tx, code: str, name: str, old_cookie: str) -> Secrets | None:
    """None if the code is unknown, used or too old. A browser that pairs again is listed once."""
    now = time.time()
    if not tx.run("DELETE FROM pairings WHERE code = ? AND expires > ?", _hash(code), now):
        return None
    tx.run("DELETE FROM devices WHERE cookie = ?", _hash(old_cookie))
    made = Secrets(secrets.token_urlsafe(32), secrets.token_urlsafe(32))
    about = (secrets.token_hex(4), one_line(name, NAME_LENGTH) or "A browser", now, now)
    tx.run("INSERT INTO devices VALUES (?, ?, ?, ?, ?, ?)", *about, *map(_hash, made))
    return made


def holding(tx: Tx, cookie: str, proof: str | None = None) -> Device | None:
    """The device with this cookie and, if one is given, this proof."""
    row = tx.one(
        "SELECT id, name, created, seen FROM devices "
        "WHERE cookie = ? AND proof = coalesce(?, proof)",
        _hash(cookie),
        None if proof is None else _hash(proof),
    )
    return Device(*row) if row else None


def mark_seen(tx: Tx, id: str) -> None:
    tx.run("UPDATE devices SET seen = ? WHERE id = ?", time.time(), id)


def listed(tx: Tx) -> list[Device]:
    rows = tx.all("SELECT id, name, created, seen FROM devices ORDER BY created")
    return [Device(*row) for row in rows]


def revoke(tx: Tx, id: str) -> None:
    if not tx.run("DELETE FROM devices WHERE id = ?", one_line(id).lower()):
        raise NotFound(f"there is no device {id[:80]!r}", "`treadle devices` lists them.")


def revoke_all(tx: Tx) -> int:
    """Also voids the links that have not been used."""
    tx.run("DELETE FROM pairings")
    return tx.run("DELETE FROM devices")
