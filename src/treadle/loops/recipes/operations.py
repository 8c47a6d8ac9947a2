"""What every front end can do with recipes. Each operation returns data."""

import asyncio
import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from treadle.core.content import Value
from treadle.core.errors import StoreError, UsageError
from treadle.core.text import dollars
from treadle.loops import definition, operations, schedule, tables
from treadle.loops.definition import Loop
from treadle.loops.recipes import build_loop, catalog
from treadle.loops.recipes.catalog import Recipe as Recipe
from treadle.loops.recipes.plan import Level, RecipePlan
from treadle.loops.recipes.sources import UPDATERS
from treadle.runtime.runtime import Runtime
from treadle.sessions.caller import CallerResources
from treadle.sessions.validation import working_directory
from treadle.settings import options as opt
from treadle.settings.validation import suggestion
from treadle.store.database import Tx
from treadle.util.files import digest as short_digest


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
    # What `text` begins with, by heading. What the level does not bind comes first.
    facts: dict[str, str]
    # The version of the loop that it would redefine.
    replaces: str | None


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
        name=request.name or await runtime.db.read(_usual_name, recipe.name, cwd),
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
    before = await runtime.db.read(tables.get_loop, loop.name) if request.replace else None
    agreed["replaces"] = replaces = before.version if before else None
    digest = hashlib.sha256(msgspec.json.encode(agreed, order="sorted")).hexdigest()
    facts = _facts(recipe, loop, plan, bool(replaces))
    return RecipePreview(loop, level, _as_text(facts, loop), digest, facts, replaces)


def _usual_name(tx: Tx, recipe: str, cwd: Path) -> str:
    """Names a project's loop after the recipe and, if another project has that name, the folder."""
    folder = re.sub(r"[^a-z0-9._]+", "-", cwd.name.lower()).strip("-") or "project"
    longer = f"{recipe}-{folder}"[: definition.MAX_NAME_CHARS - 7]
    names = (recipe, longer, f"{longer}-{short_digest(cwd, 6)}")
    rows = {name: row for name in names if (row := tables.get_loop(tx, name))}
    for name, row in rows.items():
        with suppress(StoreError):
            if definition.decode_loop(row).cwd == str(cwd):
                return name
    return next((name for name in names if name not in rows), recipe)


async def add(
    runtime: Runtime, request: RecipeRequest, digest: str, caller: CallerResources | None = None
) -> Loop:
    """Adds a recipe's loop. `digest` is that of the preview that the user said yes to."""
    now = await preview(runtime, request, caller)
    if now.digest != digest:
        raise UsageError("the recipe is no longer what was previewed", "Look at it again.")
    if now.replaces:
        return await operations.edit(runtime, now.loop, caller, now.replaces)
    return await operations.add(runtime, now.loop, caller)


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


def _outside_sandbox(plan: RecipePlan, cwd: Path) -> str:
    """Says what runs before each run that the level does not bind, if anything does."""
    if plan.fetch:
        return (
            "Before each run, the recipe's own code runs with your credentials, the network and "
            f"no sandbox: {plan.fetch}"
        )
    if plan.source != "updates":
        return ""
    # The remote's commit decides, and may have lock files that this checkout lacks.
    here = [command for name, command in UPDATERS.items() if (cwd / name).exists()]
    usual = f"the updater of each lock file ({' && '.join(here) or 'none is here now'})"
    return (
        "Before each run, the update runs with the network and no sandbox, so it can read your "
        f"files. It is {plan.settings.get('update') or usual}"
    )


def _facts(recipe: Recipe, loop: Loop, plan: RecipePlan, replaces: bool) -> dict[str, str]:
    facts = {
        "warning": _outside_sandbox(plan, Path(loop.cwd)),
        "level": f"{plan.level}. {build_loop.MEANINGS[plan.level]}",
        "loop": f"{loop.name}, in {loop.cwd}" + ". It replaces the loop of that name" * replaces,
        "recipe": f"{recipe.terms.description} ({recipe.folder})",
        "fires": str(loop.trigger),
        "fetches": plan.source,
        "settings": ", ".join(f"{name}={value}" for name, value in plan.settings.items()),
        "options": ", ".join(f"{name}={_spelt(value)}" for name, value in loop.options.items()),
        "daily cap": dollars(loop.daily_cost) if loop.daily_cost else "",
    }
    return {name: text for name, text in facts.items() if text}


def _spelt(value: object) -> str:
    """Writes an option's value as a config has it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _as_text(facts: dict[str, str], loop: Loop) -> str:
    commands = {"before": loop.when, "after": loop.afterwards}
    lines = (f"{name:<10}{text}" for name, text in (facts | commands).items())
    return "\n".join([*lines, "", loop.prompt])
