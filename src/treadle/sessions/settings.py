"""From the config, a role and the options given to the checked settings that a run records."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from treadle.app.registry import check_tool_names
from treadle.core.errors import UsageError
from treadle.core.grant import RunSettings
from treadle.policy.policy import Policy
from treadle.runtime import budget
from treadle.runtime.environment import Place
from treadle.runtime.runtime import Runtime
from treadle.settings import options as opt
from treadle.settings.options import with_model
from treadle.settings.roles import SCOPE, SETTINGS, Role, list_roles, role_named, with_role
from treadle.store import sessions
from treadle.store.sessions import SessionRow

if TYPE_CHECKING:
    from treadle.loops.definition import Loop


async def settings_for(
    home: Path, place: Place, cwd: Path, given: opt.Options, before: SessionRow | None
) -> RunSettings:
    """`given` beats the environment, which beats the session's last run, which beats the config."""
    last = opt.carried_over(before.settings) if before else opt.Options()
    options = opt.merged(place.config.options, last, opt.from_environment(place.env), given)
    check_tool_names(given.get("tools") or place.config.options.get("tools") or (), place)
    # A session that goes on has the role's settings already, with whatever flags overrode them.
    name = given.get("role") if before else options.get("role")
    denied = Policy("auto", place.config.permissions, cwd, home).hider()
    role = _under_flags(role_named(list_roles(home, cwd, denied), name), given) if name else None
    model = options.get("model") or (role.model if role and role.trusted else None)
    settings = opt.settings_from(options, str(cwd), model or place.models.default())
    if role:
        settings = with_role(settings, role, may_widen=True)
        flagged = {key: options.get(key) for key in given.keys() & {"base_url", "context_window"}}
        settings = replace(settings, **flagged)
    elif before:
        lasting = ("role", opt.ROLE_PROMPT, SCOPE)
        kept = {k: v for k, v in before.settings.options.items() if k in lasting}
        settings = replace(settings, options=settings.options | kept)
    extra = tuple(tool.name for tool in place.extra_tools)
    grant = replace(settings.grant, rules=place.config.permissions)
    settings = replace(settings, grant=grant, budget=new_budget(), extra_tools=extra)
    _check_goals(settings)
    # It is the workers that need the keys.
    if not on_fleet(options, given, before):
        await check_models(place, settings)
    return settings


async def loop_notice(runtime: Runtime, loop: "Loop", env: Mapping[str, str] | None = None) -> str:
    """What to tell the owner of a loop, whose runs are unattended. It may be empty."""
    from treadle.runtime.cost_caps import cost_notice

    try:
        before = await runtime.db.read(sessions.find, loop.session) if loop.session else None
        place, given = runtime.place(Path(loop.cwd), env), opt.given(loop.options, "the loop")
        settings = await settings_for(runtime.home, place, Path(loop.cwd), given, before)
    except UsageError:
        # Such a loop cannot run, and its firings say why.
        return ""
    return await cost_notice(place, settings)


def _check_goals(settings: RunSettings) -> None:
    if settings.options.keys() & opt.GOAL_OPTIONS:
        from treadle.goals.terms import check_terms

        check_terms(settings.options, Path(settings.cwd))
    if "schema" in settings.options:
        from treadle.runtime.schemas import check_schema

        check_schema(settings.options["schema"])


def _under_flags(role: Role, given: opt.Options) -> Role:
    overridden: dict[str, Any] = dict.fromkeys(given.keys() & set(SETTINGS))
    return role._replace(**overridden)


def on_fleet(options: Mapping[str, Any], given: opt.Options, before: SessionRow | None) -> bool:
    """A session stays on the fleet, or off it."""
    wanted = before.fleet if before else bool(options.get("fleet"))
    if before and given.get("fleet") and not wanted:
        raise UsageError(f"session {before.id} began off the fleet", "Start a new session for it.")
    if not wanted and given.keys() & {"remote", "ref", "fleet_queue"}:
        raise UsageError(
            "--remote, --ref and --fleet-queue are for a run on the fleet", "Add --fleet."
        )
    return wanted


async def check_models(place: Place, settings: RunSettings) -> None:
    for name in (settings.model, *settings.fallbacks):
        await budget.check_model(place, with_model(settings, name))


def new_budget() -> str:
    """Names the account that a run and its children spend from."""
    return os.urandom(8).hex()
