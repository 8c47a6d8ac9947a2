"""Paired browsers, and the single-use codes that pair them.

A device has two secrets. Its cookie lets it read. Its proof, which the page's script keeps, lets
it change things: a browser sends a cookie to every port of a host, and to us at any site's bidding.
"""

import hashlib
import secrets
import time
from typing import NamedTuple
from urllib.parse import urlsplit

from treadle.core.content import Value
from treadle.core.errors import NotFound, UsageError
from treadle.core.text import one_line
from treadle.runtime.runtime import Runtime
from treadle.store.database import Tx

CODE_SECONDS = 300
SEEN_SECONDS = 600
NAME_LENGTH = 60


class Device(Value, frozen=True):
    id: str
    name: str
    created: float
    seen: float


class DeviceSecrets(NamedTuple):
    cookie: str
    proof: str


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def origin_of(url: str) -> str:
    """Checks the address at which a device is to reach the daemon."""
    refusal = UsageError(f"cannot use the address {url[:80]!r}", "Write it as https://HOST[:PORT].")
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        raise refusal from None
    is_plain = url.strip().isprintable() and len(url) < 300 and not parts.path.strip("/")
    if parts.scheme not in ("http", "https") or not parts.hostname or not is_plain:
        raise refusal
    return f"{parts.scheme}://{parts.netloc}"


async def new_code(runtime: Runtime) -> str:
    code, now = secrets.token_urlsafe(24), time.time()

    def store(tx: Tx) -> None:
        tx.run("DELETE FROM pairings WHERE expires <= ?", now)
        tx.run("INSERT INTO pairings VALUES (?, ?)", _hash(code), now + CODE_SECONDS)

    await runtime.db.write(store)
    return code


async def pair(runtime: Runtime, code: str, name: str, old_cookie: str) -> DeviceSecrets | None:
    """Makes a device, unless the code is unknown, used or too old. A browser is listed once."""
    now, made = time.time(), DeviceSecrets(secrets.token_urlsafe(32), secrets.token_urlsafe(32))
    about = (secrets.token_hex(4), one_line(name, NAME_LENGTH) or "A browser", now, now)

    def store(tx: Tx) -> DeviceSecrets | None:
        if not tx.run("DELETE FROM pairings WHERE code = ? AND expires > ?", _hash(code), now):
            return None
        tx.run("DELETE FROM devices WHERE cookie = ?", _hash(old_cookie))
        tx.run("INSERT INTO devices VALUES (?, ?, ?, ?, ?, ?)", *about, *map(_hash, made))
        return made

    return await runtime.db.write(store)


async def recognise(runtime: Runtime, cookie: str, proof: str | None = None) -> Device | None:
    """Finds the device with this cookie and, if one is given, this proof, and marks it as seen."""
    clauses = "WHERE cookie = ? AND proof = coalesce(?, proof)"
    hashes = (_hash(cookie), None if proof is None else _hash(proof))
    device = next(iter(await runtime.db.read(_select, clauses, *hashes)), None)
    if device and (now := time.time()) - device.seen > SEEN_SECONDS:
        query = "UPDATE devices SET seen = ? WHERE id = ?"
        await runtime.db.write(lambda tx: tx.run(query, now, device.id))
    return device


async def listed(runtime: Runtime) -> list[Device]:
    return await runtime.db.read(_select, "ORDER BY created")


def _select(tx: Tx, clauses: str, *parameters: object) -> list[Device]:
    rows = tx.all(f"SELECT id, name, created, seen FROM devices {clauses}", *parameters)
    return [Device(*row) for row in rows]


async def revoke(runtime: Runtime, id: str) -> None:
    query = "DELETE FROM devices WHERE id = ?"
    if not await runtime.db.write(lambda tx: tx.run(query, one_line(id).lower())):
        raise NotFound(f"there is no device {id[:80]!r}", "`treadle devices` lists them.")


async def revoke_all(runtime: Runtime) -> int:
    """Signs every device out, voids the unused links, and returns the number of devices."""

    def delete(tx: Tx) -> int:
        tx.run("DELETE FROM pairings")
        return tx.run("DELETE FROM devices")

    return await runtime.db.write(delete)
