"""A session's events, as server-sent events."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import msgspec
from aiohttp import web

from treadle.client import queries
from treadle.core.errors import UsageError
from treadle.server.routing import HttpCall, Refused, Route
from treadle.sessions.validation import Seq

EVENT_STREAM = "text/event-stream"
KEEP_ALIVE_SECONDS = 15.0
# For this long at most, a stream still writes to a device that has been revoked.
RECHECK_SECONDS = 1.0


async def stream(call: HttpCall, frames: AsyncGenerator[bytes, None]) -> web.StreamResponse:
    """Sends the frames, with a comment now and then so that no proxy takes the line for dead."""
    response = web.StreamResponse(headers={"Content-Type": EVENT_STREAM, "X-Accel-Buffering": "no"})
    await response.prepare(call.request)
    checked = time.monotonic()

    async def write(frame: bytes) -> None:
        nonlocal checked
        if time.monotonic() - checked >= RECHECK_SECONDS:
            await call.backend.authenticate(call.request)
            checked = time.monotonic()
        await response.write(frame)

    async def keep_alive() -> None:
        with suppress(ConnectionError, Refused):
            while True:
                await asyncio.sleep(KEEP_ALIVE_SECONDS)
                await write(b": keep-alive\n\n")

    async def relay() -> None:
        with suppress(ConnectionError, Refused):
            async with aclosing(frames):
                async for frame in frames:
                    await write(frame)

    tasks = [asyncio.create_task(work()) for work in (relay, keep_alive)]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
    return response


def last_seen(request: web.Request, otherwise: int) -> int:
    """Reads where a client that reconnects left off."""
    given = request.headers.get("Last-Event-ID") or otherwise
    try:
        seen: int = msgspec.convert(given, Seq, strict=False)
    except (msgspec.ValidationError, UnicodeError):
        raise UsageError("Last-Event-ID must be the `seq` of an event") from None
    return seen


async def follow_events(
    call: HttpCall, id: str, after: Seq = 0, follow: bool = True, live: bool = False
) -> web.StreamResponse:
    """The session's events after `Last-Event-ID`, or else `after`, each with its `seq` as the id.

    The stream stays open across parks and runs, unless `follow` is false. `live` adds frames that
    have no id and are not replayed exactly: the children's events, and output as it is written.
    """
    row = await queries.find(call.runtime, id)
    after = last_seen(call.request, after)
    if after > row.seq:
        raise UsageError(f"session {row.id} has only {row.seq} events")
    until = None if follow else asyncio.ensure_future(asyncio.sleep(0))

    async def frames() -> AsyncGenerator[bytes, None]:
        async with aclosing(call.runtime.follow(row.id, after, until)) as records:
            async for record in records:
                if record.session == row.id and record.seq:
                    yield event_frame(record.to_dict(), record.seq)
                elif live:
                    yield event_frame(record.to_dict())

    return await stream(call, frames())


def event_frame(data: object, seq: int | None = None) -> bytes:
    """Encodes one server-sent event. A client that reconnects names the last `seq` that it had."""
    return (b"id: %d\n" % seq if seq else b"") + b"data: " + msgspec.json.encode(data) + b"\n\n"


ROUTES = [Route("GET", "/api/sessions/{id}/events", follow_events, media=EVENT_STREAM)]
