"""The pages of loops. The API pauses, resumes, fires and removes one."""

import time
from itertools import islice

import msgspec
from aiohttp import web

from treadle.core.errors import UsageError
from treadle.loops import operations, queries, schedule
from treadle.loops.definition import Loop, Webhook, schedule_of
from treadle.loops.recipes import operations as recipes
from treadle.loops.recipes.build_loop import MEANINGS, keeps_level
from treadle.server.routing import HttpCall
from treadle.server.web import loop_form
from treadle.server.web.loop_form import Values
from treadle.server.web.rendering import PageUpdate, change, page, respond
from treadle.server.web.sessions import known_folders

UPCOMING = 5
HISTORY = 50


async def list_page(call: HttpCall) -> web.Response:
    return respond(
        "loops",
        loops=await queries.listed(call.runtime),
        listing=recipes.listed(call.runtime),
        folders=await known_folders(call),
        form=loop_form,
        in_words=schedule.in_words,
    )


async def loop_page(call: HttpCall, name: str) -> web.Response:
    each = await queries.status(call.runtime, name)
    loop = each.loop
    values = loop_form.values_of(loop) if loop else {}
    timed = schedule_of(loop) if loop else None
    later = (
        islice(schedule.times(timed, max(each.next, time.time())), UPCOMING - 1)
        if timed and each.next
        else ()
    )
    return respond(
        "loop",
        each=each,
        upcoming=[each.next, *later] if each.next else [],
        history=await queries.history(call.runtime, name, HISTORY),
        notice=await operations.loop_notice(call.runtime, loop) if loop else "",
        folders=await known_folders(call),
        form=loop_form,
        values=values,
        seen=msgspec.json.encode(loop_form.digests(values)).decode(),
        meanings=MEANINGS,
        keeps_level=bool(loop and keeps_level(loop)),
        in_words=schedule.in_words,
    )


async def add(call: HttpCall, body: Values) -> PageUpdate:
    loop = await operations.add(call.runtime, loop_form.new_loop(body, call.runtime.env))
    return _stored(loop, None)


async def edit(call: HttpCall, name: str, body: Values) -> PageUpdate:
    """Saves the fields that the user changed, and keeps what others have changed meanwhile."""
    try:
        seen = msgspec.json.decode(str(body.pop("seen", "")), type=dict[str, str])
    except msgspec.DecodeError:
        raise UsageError("this form is out of date", "Load the page again.") from None
    before, version = await operations.versioned(call.runtime, name)
    wanted = loop_form.edited(before, body, seen, call.runtime.env)
    return _stored(await operations.edit(call.runtime, wanted, expect=version), before)


def _stored(loop: Loop, before: Loop | None) -> PageUpdate:
    """Leads to the loop's page. A webhook's new secret is shown first, and never again."""
    if isinstance(loop.trigger, Webhook) and not (before and before.trigger == loop.trigger):
        return PageUpdate(html=respond("loop_secret", stored=loop).text or "")
    return PageUpdate(go=f"/loops/{loop.name}")


ROUTES = [
    page("/loops", list_page),
    page("/loops/{name}", loop_page),
    change("/loops", add),
    change("/loops/{name}", edit),
]
