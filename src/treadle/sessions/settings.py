"""From the config, a role and the options given to the checked settings that a run records."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from treadle.core.errors import UsageError
from treadle.core.grant import Ceiling, RunSettings
from treadle.core.keys import Option
from treadle.policy.policy import Policy
from treadle.runtime import budget
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.runtime import Runtime
from treadle.settings import options as opt
from treadle.settings.options import with_model
from treadle.settings.roles import SETTINGS, Role, list_roles, role_named, with_role
from treadle.store.sessions import SessionRow

# Sends a new session to the fleet's workers.
FLEET = Option[bool]("fleet")


async def settings_for(
    runtime: Runtime,
    environment: RunEnvironment,
    cwd: Path,
    given: opt.Options,
    before: SessionRow | None,
    *,
    to_run: bool = True,
) -> RunSettings:
    """Returns the checked settings of a session's first run, or of the one after `before`.

    `given` beats the environment, which beats the session's last run, which beats the config.
    Settings that are not `to_run` need no key, and may have no model.
    """
    home, last = runtime.home, opt.carried_over(before.settings) if before else opt.Options()
    options = opt.merged(
        environment.config.options, last, opt.from_environment(environment.env), given
    )
    # A session that goes on has the role's settings already, with whatever flags overrode them.
    name = given.get("role") if before else options.get("role")
    denied = Policy("auto", environment.config.permissions, cwd, home).denied_path_filter()
    role = _under_flags(role_named(list_roles(home, cwd, denied), name), given) if name else None
    model = options.get("model") or (role.model if role and role.trusted else None)
    model = model or next(iter(given.get("attempt_models") or ()), None)
    with suppress(*() if to_run else (UsageError,)):
        model = model or _default_model(environment, options)
    settings = opt.settings_from(options, str(cwd), model or "")
    if role:
        settings = with_role(settings, role, may_widen=True)
        flagged = {key: options.get(key) for key in given.keys() & {"base_url", "context_window"}}
        settings = replace(settings, **flagged)
    extra = tuple(tool.name for tool in environment.extra_tools)
    grant = replace(settings.grant, rules=environment.config.permissions)
    lasting = before.settings.grant.lasting if before else Ceiling()
    if role:
        # Only a role sets these, and a new one takes the place of the last.
        lasting = replace(lasting, skills=None, mcp_servers=None, without_tools=(), only=())
    # This also puts a role's own deny rules back among the config's.
    grant = grant.narrow(lasting)
    settings = replace(settings, grant=grant, budget=new_budget(), extra_tools=extra)
    if grant.mode == "read-only" and not grant.after_plan and "until" not in given:
        # The config's check is for runs that can mend what it finds.
        settings = opt.UNTIL.set(settings, None)
    named = given.get("tools") or environment.config.options.get("tools") or ()
    runtime.lifecycle.check_options(settings, named, environment)
    # It is the workers that need the keys.
    if not on_fleet(settings, given, before) and to_run:
        await check_models(environment, settings)
    return settings


def _default_model(environment: RunEnvironment, options: opt.Options) -> str:
    # The URL would get the credentials of whichever provider happens to have some.
    if options.get("base_url") and not environment.config.default_model:
        raise UsageError(
            "a base URL is named, but no model",
            "Name the model too, as in --model openai-chat/NAME. Its provider's key goes there.",
        )
    return environment.models.default()


def _under_flags(role: Role, given: opt.Options) -> Role:
    overridden: dict[str, Any] = dict.fromkeys(given.keys() & set(SETTINGS))
    return role._replace(**overridden)


def on_fleet(settings: RunSettings, given: opt.Options, before: SessionRow | None) -> bool:
    """Whether the run is for the fleet. A session stays on it, or off it."""
    wanted = before.fleet if before else bool(FLEET.get(settings))
    if before and given.get("fleet") and not wanted:
        raise UsageError(f"session {before.id} began off the fleet", "Start a new session for it.")
    if not wanted and given.keys() & {"remote", "ref", "fleet_queue"}:
        raise UsageError(
            "--remote, --ref and --fleet-queue are for a run on the fleet", "Add --fleet."
        )
    return wanted


async def check_models(environment: RunEnvironment, settings: RunSettings) -> None:
    for name in (settings.model, *settings.fallbacks):
        await budget.check_model(environment, with_model(settings, name))


def new_budget() -> str:
    """Names the account that a run and its children spend from."""
    return os.urandom(8).hex()
