"""The session's settings: /model, /think, /tier, /mode and /plan."""

from contextlib import suppress
from typing import Any, get_args

from treadle.core.errors import UsageError
from treadle.core.grant import Mode, RunSettings, Think, Tier
from treadle.core.mail import Change
from treadle.runtime.budget import check_model
from treadle.runtime.plan_mode import planning
from treadle.runtime.settings_change import changed, described
from treadle.sessions.change import adjust
from treadle.settings.options import PLAN
from treadle.slash.context import CommandContext, SlashResult
from treadle.slash.dispatch import say
from treadle.slash.table import one_of
from treadle.transcript import markdown as md

NOT_YET = "The run has not taken the change yet. It is stored, and comes before its next step."
TIER_PRICES = "Costs are shown at standard prices, unless the config gives the model a `price`."


async def model(context: CommandContext, arguments: str) -> SlashResult:
    if not arguments:
        ready = [row for row in context.environment().models.provider_rows() if row.key_set]
        names = md.listed("Your keys reach:", (name for row in ready for name in row.models))
        with suppress(UsageError):
            return SlashResult(md.joined(_stated("model", await _now(context)), names))
        return SlashResult(md.joined("No model is chosen.", names))
    name, *url = arguments.split(maxsplit=1)
    change = Change(model=name, base_url=url[0] if url else None)
    try:
        before = await _now(context)
    except UsageError:
        before = RunSettings(str(context.cwd), name, context.options.get("base_url"))
    after = changed(before, change)
    await check_model(context.environment(), after)
    kept = {each: getattr(after, each) for each in ("model", "base_url", "context_window", "tier")}
    return await _apply(context, change, kept, _stated("model", after))


async def think(context: CommandContext, arguments: str) -> SlashResult:
    return await _choose(context, "think", arguments, (*get_args(Think), "default"))


async def tier(context: CommandContext, arguments: str) -> SlashResult:
    outcome = await _choose(context, "tier", arguments, (*get_args(Tier), "default"))
    return SlashResult(md.joined(outcome.text, TIER_PRICES))


async def mode(context: CommandContext, arguments: str) -> SlashResult:
    if arguments.casefold() == "plan":
        return await plan(context, "")
    return await _choose(context, "mode", arguments, get_args(Mode))


async def plan(context: CommandContext, arguments: str) -> SlashResult:
    on = arguments.casefold() != "off"
    said = "Plan mode: nothing changes until you accept a plan." if on else "Plan mode is off."
    outcome = await _apply(context, Change(plan=on), {"plan": on}, said)
    if await context.stored():
        context.forget_plan()
    if on and arguments and arguments.casefold() != "on":
        return SlashResult(outcome.text, key=(await say(context, arguments)).key)
    return outcome


async def _choose(
    context: CommandContext, name: str, typed: str, choices: tuple[str, ...]
) -> SlashResult:
    if not typed:
        return SlashResult(
            f"{_stated(name, await _now(context))} Choose from {', '.join(choices)}."
        )
    value = one_of(typed, choices)
    options = {name: None if value == "default" else value}
    if name == "mode":
        options["plan"] = None
    return await _apply(context, Change(**{name: value}), options, f"{name.title()}: `{value}`.")


async def _apply(context: CommandContext, change: Change, options: Any, said: str) -> SlashResult:
    """Changes the session's settings now, and keeps the change for the sessions after /new."""
    if row := await context.stored():
        if not (await adjust(context.runtime, row.id, change, context.environment())).taken:
            said = md.joined(said, NOT_YET)
        if row.parent:
            return SlashResult(said)
    context.choose(options)
    return SlashResult(said)


async def _now(context: CommandContext) -> RunSettings:
    settings = await context.next_settings()
    return planning(settings) if PLAN.get(settings) else settings


def _stated(name: str, settings: RunSettings) -> str:
    return f"{name.title()}: {md.code(described(settings)[name])}."
