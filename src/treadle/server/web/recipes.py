"""A recipe's page: its form, and the preview that has to be seen before its loop is added."""

from typing import Any

import msgspec
from aiohttp import web

from treadle.core.errors import UsageError
from treadle.loops.definition import is_cron
from treadle.loops.recipes import catalog, operations
from treadle.loops.recipes.build_loop import MEANINGS
from treadle.server.routing import HttpCall
from treadle.server.web import loop_form
from treadle.server.web.loop_form import Values, text_of
from treadle.server.web.rendering import PageUpdate, change, page, respond
from treadle.server.web.sessions import known_folders
from treadle.server.web.submit import absolute

# The field of a recipe's own setting has this before its name.
SETTING = "set."
NAMES = ("cwd", "name", "level", "times", "tz", "daily_cost", "replace", "digest")


async def recipe_page(call: HttpCall, name: str) -> web.Response:
    recipe = catalog.recipe_named(call.runtime.home, name)
    return respond(
        "recipe",
        recipe=recipe,
        settings=recipe.terms.settings | {"branch": recipe.terms.settings.get("branch", "")},
        prefix=SETTING,
        meanings=MEANINGS,
        folders=await known_folders(call),
        form=loop_form,
    )


async def use_recipe(call: HttpCall, name: str, body: Values) -> PageUpdate:
    """Adds the loop that the form describes if that was previewed, and otherwise previews it."""
    request, agreed = _request(name, body), text_of(body, "digest")
    shown = await operations.preview(call.runtime, request)
    if agreed == shown.digest:
        return PageUpdate(go=f"/loops/{(await operations.add(call.runtime, request, agreed)).name}")
    return PageUpdate(html=respond("recipe_preview", shown=shown, stale=bool(agreed)).text or "")


def _request(name: str, body: Values) -> operations.RecipeRequest:
    settings = {key: text_of(body, key) for key in body if key.startswith(SETTING)}
    options = (field.name for field in loop_form.OPTION_FIELDS)
    loop_form.refuse_unknown(body, (*NAMES, *settings, *options))
    times = text_of(body, "times").lower().removeprefix("every ")
    fields: dict[str, Any] = {
        "recipe": name,
        "cwd": absolute(text_of(body, "cwd")),
        "name": text_of(body, "name") or None,
        "level": text_of(body, "level") or None,
        "cron" if is_cron(times) else "every": times or None,
        "zone": text_of(body, "tz") or None,
        "settings": {key.removeprefix(SETTING): value for key, value in settings.items()},
        "options": loop_form.options_in(body),
        "daily_cost": loop_form.daily_cost_in(body),
        "replace": bool(text_of(body, "replace")),
    }
    try:
        return msgspec.convert(fields, operations.RecipeRequest)
    except msgspec.ValidationError as error:
        raise UsageError(f"cannot use the form: {error}") from None


ROUTES = [page("/recipes/{name}", recipe_page), change("/recipes/{name}", use_recipe)]
