"""The firings that somebody asks for: by hand, or with a signed delivery."""

import hashlib
import hmac
import time
from collections.abc import Mapping
from typing import Literal

from msgspec.structs import replace

from treadle.core.errors import SessionBusy, UsageError
from treadle.loops import queue, tables
from treadle.loops.definition import Loop, Webhook, loop_in
from treadle.loops.firing import see_to_run
from treadle.loops.queries import Fired, fired
from treadle.loops.tables import Firing
from treadle.runtime.driver import Driver
from treadle.runtime.runtime import Runtime
from treadle.sessions.caller import Supplies
from treadle.sessions.validation import new_id
from treadle.store.database import Tx

MAX_WEBHOOK_BYTES = 1_000_000
SIGNATURE_HEADER = "x-hub-signature-256"
DELIVERY_HEADERS = ("x-github-delivery", "idempotency-key")


class BadSignature(UsageError):
    """The delivery is not signed for a webhook of that name, or there is no such webhook."""


async def run_now(runtime: Runtime, name: str, supplies: Supplies | None = None) -> Driver | Fired:
    """Fires once in this runner, even if the loop is paused. A record means that no run began."""
    holder, home = runtime.db.holder, runtime.keepers.home

    def take(tx: Tx) -> Firing:
        row, now = tables.find_loop(tx, name), time.time()
        for begun in tables.open_firings(tx, row.name):
            if begun.outcome == "checking" and not tx.alive(begun.holder):
                tables.update_firing(tx, begun.id, holder=holder)
                return begun
            if begun.outcome != "queued":
                raise _busy(begun)
        firing = queue.new_firing(row.name, "manual", new_id(), now)
        tables.add_firing(
            tx, firing := replace(firing, outcome="checking", holder=holder, home=home)
        )
        return firing

    firing = await runtime.db.write(take)
    driver = await see_to_run(runtime, firing, supplies or Supplies())
    return driver or await runtime.db.read(
        lambda tx: fired(tx, tables.get_firing(tx, firing.id) or firing)
    )


def _busy(firing: Firing) -> SessionBusy:
    id = firing.session
    hint = f"Carry it on with `treadle resume {id}`, or end it with `treadle stop {id}`."
    return SessionBusy(f"the loop {firing.loop} has an unfinished firing", hint if id else "")


async def fire_webhook(
    runtime: Runtime, name: str, body: bytes, headers: Mapping[str, str]
) -> Literal["queued", "skipped", "duplicate"]:
    """Records a signed delivery, once. `keep_firing` starts its run.

    Raises `BadSignature` for an unknown name too, so that a stranger learns nothing of the loops.
    """
    if len(body) > MAX_WEBHOOK_BYTES:
        raise UsageError(f"the body is over {MAX_WEBHOOK_BYTES:,} bytes")
    said = {header.lower(): value.strip() for header, value in headers.items()}
    row = await runtime.db.read(tables.get_loop, name)
    loop = loop_in(row) if row else None
    if not (loop and _is_signed(loop, body, said.get(SIGNATURE_HEADER, ""))):
        hint = "X-Hub-Signature-256 is sha256= and the body's HMAC under the loop's secret."
        raise BadSignature("the signature does not fit a webhook of this name", hint)
    delivery = next(filter(None, map(said.get, DELIVERY_HEADERS)), "")
    key = hashlib.sha256(delivery.encode(errors="replace") or body).hexdigest()
    text = runtime.place(None).clean_text(body.decode(errors="replace"))
    firing = queue.new_firing(loop.name, "webhook", key, time.time(), text)
    landed = await runtime.db.write(queue.arrive, loop, firing)
    return "duplicate" if landed is None else "skipped" if landed.ended else "queued"


def _is_signed(loop: Loop, body: bytes, signature: str) -> bool:
    if not isinstance(loop.trigger, Webhook):
        return False
    expected = "sha256=" + hmac.new(loop.trigger.secret.encode(), body, "sha256").hexdigest()
    return hmac.compare_digest(expected.encode(), signature.lower().encode(errors="replace"))
