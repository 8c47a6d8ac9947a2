"""The pages of loops and recipes. The API pauses, resumes, fires and removes a loop."""

import time
from datetime import datetime
from typing import Any, get_args

import msgspec
from aiohttp import web

from treadle.core.errors import UsageError
from treadle.loops import operations, queries
from treadle.loops.definition import Loop, parse_trigger
from treadle.loops.recipes import operations as recipes
from treadle.loops.recipes.plan import Level
from treadle.server.routing import Body, HttpCall
from treadle.server.web.rendering import PageUpdate, change, fragment, page, respond
from treadle.server.web.sessions import known_folders
from treadle.server.web.submit import absolute

UPCOMING = 5
HISTORY = 50


class LoopEdit(Body, frozen=True):
    prompt: str
    # Empty keeps the trigger as it is.
    times: str = ""


class NewLoop(Body, frozen=True):
    name: str
    cwd: str
    prompt: str
    times: str


class RecipeForm(Body, frozen=True):
    cwd: str
    level: str
    # NAME=VALUE, one on each line.
    settings: str = ""
    # That of the preview that the user has seen.
    digest: str = ""


async def list_page(call: HttpCall) -> web.Response:
    return respond(
        "loops",
        loops=await queries.listed(call.runtime),
        listing=recipes.listed(call.runtime),
        levels=get_args(Level),
        folders=await known_folders(call),
    )


async def loop_page(call: HttpCall, name: str) -> web.Response:
    each = await queries.status(call.runtime, name)
    times = await queries.upcoming(call.runtime, name, time.time(), UPCOMING) if each.next else []
    upcoming = [datetime.fromisoformat(at).timestamp() for at in times]
    history = await queries.history(call.runtime, name, HISTORY)
    notice = await operations.loop_notice(call.runtime, each.loop) if each.loop else ""
    return respond("loop", each=each, upcoming=upcoming, history=history, notice=notice)


async def add(call: HttpCall, body: NewLoop) -> PageUpdate:
    trigger = parse_trigger(body.times, call.runtime.env)
    loop = Loop(name=body.name, prompt=body.prompt, cwd=absolute(body.cwd), trigger=trigger)
    return PageUpdate(go=f"/loops/{(await operations.add(call.runtime, loop)).name}")


async def edit(call: HttpCall, name: str, body: LoopEdit) -> PageUpdate:
    loop = await operations.definition_of(call.runtime, name)
    trigger = parse_trigger(body.times, call.runtime.env, loop.trigger)
    edited = msgspec.structs.replace(loop, prompt=body.prompt, trigger=trigger)
    return PageUpdate(go=f"/loops/{(await operations.edit(call.runtime, edited)).name}")


async def use_recipe(call: HttpCall, name: str, body: RecipeForm) -> PageUpdate:
    """Shows all that the recipe would do and, given that preview's digest, adds it."""
    pairs = [line.partition("=") for line in body.settings.splitlines() if line.strip()]
    fields: dict[str, Any] = {"recipe": name, "cwd": absolute(body.cwd), "level": body.level}
    fields["settings"] = {setting: value for setting, _, value in pairs}
    try:
        request = msgspec.convert(fields, recipes.RecipeRequest)
    except msgspec.ValidationError as error:
        raise UsageError(f"cannot use the form: {error}") from None
    if body.digest:
        return PageUpdate(
            go=f"/loops/{(await recipes.add(call.runtime, request, body.digest)).name}"
        )
    shown = await recipes.preview(call.runtime, request)
    return PageUpdate(html=fragment("preview", name, body, shown))


ROUTES = [
    page("/loops", list_page),
    page("/loops/{name}", loop_page),
    change("/loops", add),
    change("/loops/{name}", edit),
    change("/recipes/{name}", use_recipe),
]
