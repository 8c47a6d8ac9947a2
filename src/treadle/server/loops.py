"""The routes of loops, and of the webhooks that fire them."""

from typing import Annotated, Literal, TypedDict

from msgspec import Meta
from msgspec.structs import replace

from treadle.core.errors import UsageError
from treadle.loops import operations, queries, triggers
from treadle.loops.definition import Loop, Webhook
from treadle.loops.queries import FiringSummary, LoopStatus
from treadle.server.routing import Body, HttpCall, Refused, Route
from treadle.sessions.caller import CallerResources

MAX_HISTORY = 1000


class FiringReceipt(TypedDict):
    """The session that was started, or else the record of why none was."""

    session: str | None
    firing: FiringSummary | None


class Expected(Body, frozen=True):
    expect: Annotated[str | None, Meta(description="The loop's `version`. Another gives 409.")] = (
        None
    )


class Removed(TypedDict):
    name: str


class Delivery(TypedDict):
    outcome: Literal["queued", "skipped", "duplicate"]


async def list_loops(call: HttpCall) -> list[LoopStatus]:
    """Every loop, with its next firing and its last."""
    return await queries.listed(call.runtime)


async def add_loop(call: HttpCall, body: Loop) -> Loop:
    """Adds a loop. Only this reply shows a webhook's secret."""
    return await operations.add(call.runtime, _with_absolute_cwd(body))


async def get_loop(call: HttpCall, name: str) -> LoopStatus:
    """One loop, with its notes."""
    return await queries.status(call.runtime, name)


async def edit_loop(call: HttpCall, name: str, body: Loop, expect: str | None = None) -> LoopStatus:
    """Replaces a loop's definition. A webhook keeps its secret if that is sent back as hidden."""
    before = await operations.definition_of(call.runtime, name)
    if body.name != before.name:
        raise UsageError("a loop cannot be renamed", "Add one with the new name.")
    if body.trigger == Webhook(queries.HIDDEN):
        kept = before.trigger if isinstance(before.trigger, Webhook) else Webhook()
        body = replace(body, trigger=kept)
    await operations.edit(call.runtime, _with_absolute_cwd(body), expect=expect)
    return await get_loop(call, name)


def _with_absolute_cwd(loop: Loop) -> Loop:
    if not (loop.session or loop.cwd.startswith(("/", "~"))):
        raise UsageError("the loop's cwd must be an absolute path")
    return loop


async def remove_loop(call: HttpCall, name: str, expect: str | None = None) -> Removed:
    """Removes a loop. A run that has begun goes on, and findings stay in the inbox."""
    await operations.remove(call.runtime, name, expect)
    return {"name": name}


async def get_history(
    call: HttpCall, name: str, limit: Annotated[int, Meta(ge=1, le=MAX_HISTORY)] = 20
) -> list[FiringSummary]:
    """A loop's firings, newest first."""
    return await queries.history(call.runtime, name, limit)


async def pause_loop(call: HttpCall, name: str, body: Expected) -> LoopStatus:
    """Stops it from firing."""
    await operations.pause(call.runtime, name, body.expect)
    return await get_loop(call, name)


async def resume_loop(call: HttpCall, name: str, body: Expected) -> LoopStatus:
    """Ends a pause or a back-off."""
    await operations.resume(call.runtime, name, body.expect)
    return await get_loop(call, name)


async def run_loop(call: HttpCall, name: str, body: Expected) -> FiringReceipt:
    """Fires it once, now, and replies after the pre-check."""
    began = await triggers.run_now(call.runtime, name, CallerResources(detached=True), body.expect)
    if isinstance(began, FiringSummary):
        return {"session": None, "firing": began}
    return {"session": began.session.id, "firing": None}


async def deliver_webhook(call: HttpCall, name: str) -> Delivery:
    """Fires a webhook loop. `X-Hub-Signature-256` takes the place of the token."""
    body, headers = await call.request.read(), call.request.headers
    try:
        return {"outcome": await triggers.fire_webhook(call.runtime, name, body, headers)}
    except triggers.BadSignature as error:
        raise Refused(401, error.message, error.hint) from None


ROUTES = [
    Route("GET", "/api/loops", list_loops),
    Route("POST", "/api/loops", add_loop, status=201),
    Route("GET", "/api/loops/{name}", get_loop),
    Route("PUT", "/api/loops/{name}", edit_loop),
    Route("DELETE", "/api/loops/{name}", remove_loop),
    Route("GET", "/api/loops/{name}/history", get_history),
    Route("POST", "/api/loops/{name}/pause", pause_loop),
    Route("POST", "/api/loops/{name}/resume", resume_loop),
    Route("POST", "/api/loops/{name}/run", run_loop),
    Route("POST", "/hooks/{name}", deliver_webhook, status=202, public=True),
]
