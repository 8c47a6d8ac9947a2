"""Fires loops on events: by hand, on a webhook, on changed files and on MCP notifications."""

import asyncio
import hashlib
import hmac
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from treadle.core.errors import SessionBusy, UsageError
from treadle.loops import queue, tables
from treadle.loops.definition import FileWatch, Loop, McpWatch, Webhook, decode_loop
from treadle.loops.firing import start_firing_run
from treadle.loops.queries import FiringSummary, summarize
from treadle.loops.tables import Cause, Firing
from treadle.mcp.catalog import Notification
from treadle.runtime.driver import Driver
from treadle.runtime.runtime import Runtime
from treadle.sessions import variables
from treadle.sessions.caller import CallerResources
from treadle.sessions.validation import new_id
from treadle.store.database import Tx
from treadle.workspace.globs import Glob

MAX_WEBHOOK_BYTES = 1_000_000
SIGNATURE_HEADER = "x-hub-signature-256"
DELIVERY_HEADERS = ("x-github-delivery", "idempotency-key")
# Changes make one firing until the files have been still for this long.
STILL_MILLISECONDS = 300
CHATTER = ("/message", "/progress", "/cancelled", "/list_changed", "/acknowledged")


class BadSignature(UsageError):
    """The delivery is not signed for a webhook of that name, or there is no such webhook."""


async def run_now(
    runtime: Runtime, name: str, caller: CallerResources | None = None, expect: str | None = None
) -> Driver | FiringSummary:
    """Fires once in this runner, even if the loop is paused. A record means that no run began."""
    holder, home = runtime.db.holder, runtime.job_client.home

    def take(tx: Tx) -> Firing:
        row, now = tables.find_loop(tx, name, expect), time.time()
        for begun in tables.open_firings(tx, row.name):
            if begun.outcome == "checking" and not tx.alive(begun.holder):
                tables.update_firing(tx, begun.id, holder=holder)
                return begun
            if begun.outcome != "queued":
                raise _busy(begun)
        firing = queue.new_firing(row.name, "manual", new_id(), now)
        firing = replace(firing, outcome="checking", holder=holder, home=home)
        tables.add_firing(tx, firing)
        return firing

    firing = await runtime.db.write(take)
    driver = await start_firing_run(runtime, firing, caller or CallerResources())
    return driver or await runtime.db.read(
        lambda tx: summarize(tx, tables.get_firing(tx, firing.id) or firing)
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
    loop = decode_loop(row) if row else None
    if not (loop and _is_signed(loop, body, said.get(SIGNATURE_HEADER, ""))):
        hint = "X-Hub-Signature-256 is sha256= and the body's HMAC under the loop's secret."
        raise BadSignature("the signature does not fit a webhook of this name", hint)
    delivery = next(filter(None, map(said.get, DELIVERY_HEADERS)), "")
    key = hashlib.sha256(delivery.encode(errors="replace") or body).hexdigest()
    text = runtime.environment(None).clean_text(body.decode(errors="replace"))
    firing = queue.new_firing(loop.name, "webhook", key, time.time(), text)
    landed = await runtime.db.write(queue.enqueue, loop, firing)
    return "duplicate" if landed is None else "skipped" if landed.ended else "queued"


def _is_signed(loop: Loop, body: bytes, signature: str) -> bool:
    if not isinstance(loop.trigger, Webhook):
        return False
    expected = "sha256=" + hmac.new(loop.trigger.secret.encode(), body, "sha256").hexdigest()
    return hmac.compare_digest(expected.encode(), signature.lower().encode(errors="replace"))


async def watch_files(runtime: Runtime, watching: Sequence[Loop]) -> None:
    """Fires loops when their files change, until it is cancelled.

    One watcher serves all the loops, since each watcher needs a thread.
    """
    from watchfiles import awatch

    watching = [loop for loop in watching if Path(loop.cwd).is_dir()]
    async for changes in awatch(
        *{loop.cwd for loop in watching}, step=STILL_MILLISECONDS, ignore_permission_denied=True
    ):
        paths = sorted({path for _, path in changes if not Path(path).is_relative_to(runtime.home)})
        for loop in watching:
            if changed := _concerning(loop, paths):
                names = "\n".join(os.path.relpath(path, loop.cwd) for path in changed)
                await _fire(runtime, loop, "files", repr(list(map(_version, changed))), names)


def _concerning(loop: Loop, paths: Sequence[str]) -> list[str]:
    assert isinstance(loop.trigger, FileWatch)
    globs = [Glob(glob, loop.cwd) for glob in loop.trigger.globs]
    inside = (path for path in paths if Path(path).is_relative_to(loop.cwd))
    return [path for path in inside if any(glob.matches(path) for glob in globs)]


def _version(path: str) -> tuple[str, int]:
    """Identifies a file's latest change, so that daemons that see it come to the same key.

    A removal changes the folder.
    """
    for each in (Path(path), *Path(path).parents):
        with suppress(OSError):
            return path, os.lstat(each).st_ctime_ns
    return path, 0


async def watch_server(runtime: Runtime, loop: Loop) -> None:
    """Fires a loop on its MCP server's notifications, until it is cancelled."""
    from treadle.mcp.pool import Pool

    caller = CallerResources(detached=True, loop=loop.name)
    environment = await variables.for_new_run(runtime, Path(loop.cwd), caller, None)
    trigger = loop.trigger
    assert isinstance(trigger, McpWatch)
    if trigger.server not in environment.config.mcp:
        raise UsageError(f"there is no MCP server {trigger.server!r} in {loop.cwd}")

    def heard(notification: Notification) -> None:
        if _counts(trigger, notification):
            text = server.clean(msgspec.json.encode(notification).decode())
            # A notification has no id, so the same words within one second are one firing.
            runtime.spawn(_fire(runtime, loop, "mcp", f"{int(time.time())} {text}", text))

    with runtime.shared(Pool).use(trigger.server, environment, Path(loop.cwd)) as server:
        await server.watch(heard, trigger.resources)


def _counts(trigger: McpWatch, notification: Notification) -> bool:
    if trigger.resources:
        return str(notification.params.get("uri")).startswith(trigger.resources)
    return not notification.method.endswith(CHATTER)


async def _fire(runtime: Runtime, loop: Loop, cause: Cause, identity: str, data: str) -> None:
    key = hashlib.sha256(identity.encode(errors="replace")).hexdigest()
    data = runtime.environment(None).clean_text(data)
    firing = queue.new_firing(loop.name, cause, key, time.time(), data)
    # The loop may have been removed this moment.
    with suppress(UsageError):
        await asyncio.shield(runtime.db.write(queue.enqueue, loop, firing))
