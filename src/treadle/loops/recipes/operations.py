"""What every front end can do with recipes. Each operation returns data."""

import asyncio
import hashlib
from typing import Any

import msgspec

from treadle.core.content import Value
from treadle.core.errors import UsageError
from treadle.core.text import dollars
from treadle.loops import definition, operations, schedule, tables
from treadle.loops.definition import Loop
from treadle.loops.recipes import build_loop, catalog
from treadle.loops.recipes.catalog import Recipe as Recipe
from treadle.loops.recipes.plan import Level, RecipePlan
from treadle.runtime.runtime import Runtime
from treadle.sessions.caller import CallerResources
from treadle.sessions.validation import working_directory
from treadle.settings import options as opt
from treadle.settings.validation import suggestion


class RecipeListing(Value, frozen=True):
    recipes: list[Recipe]
    # Why each recipe that cannot be used was left out.
    problems: list[str]


class RecipeRequest(Value, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A recipe for a project. What is left out is as the recipe has it."""

    recipe: str
    cwd: str
    name: str | None = None
    level: Level | None = None
    every: str | None = None
    cron: str | None = None
    zone: str | None = None
    settings: dict[str, str] = {}
    # A run's options, by the names of `Options`.
    options: dict[str, Any] = {}
    daily_cost: opt.Dollars | None = None
    # Redefines the loop of that name, if there is one.
    replace: bool = False


class RecipePreview(Value, frozen=True):
    loop: Loop
    level: Level
    # All that the user agrees to, as plain text.
    text: str
    # `add` takes it, to be sure of adding what was shown.
    digest: str


def listed(runtime: Runtime) -> RecipeListing:
    found, problems = catalog.list_recipes(runtime.home)
    return RecipeListing([*found.values()], problems)


async def preview(
    runtime: Runtime, request: RecipeRequest, caller: CallerResources | None = None
) -> RecipePreview:
    """Shows the loop that a recipe would become. It stores nothing, and runs nothing of its."""
    recipe, cwd = catalog.recipe_named(runtime.home, request.recipe), working_directory(request.cwd)
    terms, level = recipe.terms, request.level or recipe.terms.level
    await asyncio.to_thread(build_loop.check_repository, cwd, level)
    zone = schedule.zone_named(request.zone or schedule.local_zone(runtime.env)).key
    timed = request if request.every or request.cron else terms
    given = opt.validate_options(request.options, "the options")
    bare = Loop(
        name=request.name or recipe.name,
        prompt=recipe.playbook,
        cwd=str(cwd),
        trigger=catalog.timing(timed.every, timed.cron, zone),
        options=dict(opt.merged(terms.options, given)),
        verify=terms.verify,
        daily_cost=request.daily_cost,
        labels={"recipe": recipe.name, "level": level},
    )
    bare = definition.checked(bare)
    plan = RecipePlan(
        loop=bare.name,
        home=str(runtime.home),
        level=level,
        source=terms.source,
        fetch=terms.fetch,
        folder=recipe.folder if terms.fetch else None,
        max_open=terms.max_open,
        settings=_settings(recipe, request),
    )
    loop = await operations.validated(runtime, build_loop.build(bare, plan, runtime.env), caller)
    # An interval starts when it is made, which is no part of what the user agrees to.
    agreed = msgspec.to_builtins(loop) | {"trigger": str(loop.trigger)}
    digest = hashlib.sha256(msgspec.json.encode(agreed, order="sorted")).hexdigest()
    return RecipePreview(loop, level, _described(recipe, loop, plan), digest)


async def add(
    runtime: Runtime, request: RecipeRequest, digest: str, caller: CallerResources | None = None
) -> Loop:
    """Adds a recipe's loop. `digest` is that of the preview that the user said yes to."""
    now = await preview(runtime, request, caller)
    if now.digest != digest:
        raise UsageError("the recipe is no longer what was previewed", "Look at it again.")
    before = await runtime.db.read(tables.get_loop, now.loop.name)
    store = operations.edit if before and request.replace else operations.add
    return await store(runtime, now.loop, caller)


def _settings(recipe: Recipe, request: RecipeRequest) -> dict[str, str]:
    known = {"branch": ""} | {key.lower(): value for key, value in recipe.terms.settings.items()}
    for key, value in request.settings.items():
        if (name := key.strip().lower()) not in known:
            raise UsageError(f"{recipe.name} has no setting {key!r}", suggestion(key, known))
        known[name] = value.strip()
    for name in recipe.terms.required:
        if not known[name.lower()]:
            raise UsageError(f"{recipe.name} needs the setting {name}", f"Give --set {name}=VALUE.")
    return {name: value for name, value in known.items() if value}


def _described(recipe: Recipe, loop: Loop, plan: RecipePlan) -> str:
    own = plan.fetch and f"{plan.fetch}  (the recipe's own code, run with your credentials)"
    fields = {
        "loop": f"{loop.name}, in {loop.cwd}",
        "recipe": f"{recipe.terms.description} ({recipe.folder})",
        "level": f"{plan.level}. {build_loop.MEANINGS[plan.level]}",
        "fires": loop.trigger,
        "fetches": own or plan.source,
        "settings": ", ".join(f"{name}={value}" for name, value in plan.settings.items()),
        "options": ", ".join(f"{name}={value}" for name, value in loop.options.items()),
        "daily cap": loop.daily_cost and dollars(loop.daily_cost),
        "before": loop.when,
        "after": loop.afterwards,
    }
    return "\n".join([loop.prompt, "", *(f"{k:<10}{text}" for k, text in fields.items() if text)])
