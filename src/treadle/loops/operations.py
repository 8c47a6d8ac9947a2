"""Adding a loop, changing it, pausing it and removing it."""

import asyncio
import time
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from treadle.attempts import asks_for_attempts
from treadle.core.errors import UsageError
from treadle.core.events import Message
from treadle.core.grant import UNATTENDED_COST_USD, Limits, RunSettings
from treadle.loops import definition, queue, tables
from treadle.loops.definition import Loop, McpWatch, decode_loop, schedule_of
from treadle.loops.tables import LoopRow
from treadle.runtime import budget
from treadle.runtime.cost_caps import cost_notice
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.lifecycle import Draft
from treadle.runtime.runtime import Runtime
from treadle.runtime.variables import path_of_loop, save
from treadle.sandbox import availability
from treadle.sessions import variables
from treadle.sessions.caller import CallerResources
from treadle.sessions.settings import FLEET, on_fleet, settings_for
from treadle.sessions.validation import working_directory
from treadle.settings import options as opt
from treadle.store import sessions
from treadle.store.database import Tx
from treadle.store.sessions import SessionRow


class SandboxUndecided(UsageError):
    """The loop's runs would park in the night, to ask whether they may do without a sandbox."""

    def __init__(self, reason: str, project: Path) -> None:
        super().__init__(
            f"no sandbox works here ({reason}), so this loop's commands could read, change or "
            "delete anything that you can",
            availability.WAYS_OUT,
        )
        self.project = project


async def add(runtime: Runtime, loop: Loop, caller: CallerResources | None = None) -> Loop:
    """Adds a loop, and returns it as it is stored."""
    loop = await validated(runtime, loop, caller)
    environment = (caller or CallerResources()).environment(runtime, Path(loop.cwd))
    record = replace(await variables.capture(environment), loop=loop.name)

    def work(tx: Tx) -> None:
        tables.add_loop(tx, _first_row(loop))
        save(path_of_loop(runtime.home, loop.name), record)

    if record.fingerprints:
        from treadle.daemon.client import offer_environment

        await offer_environment(runtime)
    await runtime.db.write(work)
    return loop


async def edit(
    runtime: Runtime, loop: Loop, caller: CallerResources | None = None, expect: str | None = None
) -> Loop:
    """Redefines the loop with this name. Its notes, history and variables stay.

    So do its lists of skills and MCP servers, unless others are given: no flag or form has them.
    Here and below, `expect` is the version that the change was meant for.
    """
    loop = await validated(runtime, loop, caller)

    def work(tx: Tx) -> Loop:
        before = decode_loop(row := tables.find_loop(tx, loop.name, expect))
        edited = replace(
            loop,
            skills=before.skills if loop.skills is None else loop.skills,
            mcp_servers=before.mcp_servers if loop.mcp_servers is None else loop.mcp_servers,
        )
        if before.trigger == edited.trigger:
            tables.redefine_loop(tx, replace(definition.to_row(edited, time.time()), due=row.due))
        else:
            tables.redefine_loop(tx, _first_row(edited))
        return edited

    return await runtime.db.write(work)


async def reword(runtime: Runtime, name: str, prompt: str, caller: CallerResources | None) -> Loop:
    loop, version = await versioned(runtime, name)
    return await edit(runtime, replace(loop, prompt=prompt), caller, version)


def _first_row(loop: Loop) -> LoopRow:
    row = definition.to_row(loop, time.time())
    if schedule_of(loop) and row.due is None:
        raise UsageError(f"that time has passed: {loop.trigger}", "Give one that is still to come.")
    return row


async def validated(runtime: Runtime, loop: Loop, caller: CallerResources | None = None) -> Loop:
    """Returns the loop as it would be stored. Refuses now what would fail in the night."""
    loop = definition.checked(loop)
    before = await runtime.db.read(sessions.find, loop.session) if loop.session else None
    if before and before.parent:
        raise UsageError(f"{before.id} is a child session", f"Name its root, {before.root}.")
    cwd = working_directory(before.settings.project if before else loop.cwd)
    environment = runtime.environment(cwd, caller.env if caller else None)
    options = opt.validate_options(loop.options, f"the loop {loop.name}")
    if not before:
        # The daemon's variables are not these.
        options = opt.merged(opt.from_environment(environment.env), options)
    settings = await settings_for(runtime, environment, cwd, options, before)
    if asks_for_attempts(settings):
        await _check_attempts(loop, before, options, settings, environment)
    runs_here = not (loop.offline or FLEET.get(settings))
    if runs_here and (missing := await availability.undecided(runtime, environment, settings)):
        raise SandboxUndecided(missing.reason, Path(settings.project))
    if loop.daily_cost:
        grant = replace(settings.grant, limits=Limits(cost_usd=loop.daily_cost))
        await budget.check_model(environment, replace(settings, grant=grant))
    if isinstance(loop.trigger, McpWatch) and loop.trigger.server not in environment.config.mcp:
        hint = "`treadle mcp list` shows them."
        raise UsageError(f"there is no MCP server {loop.trigger.server!r}", hint)
    given = None
    if FLEET.get(settings) and not before:
        from treadle.clones.submission import preparation_for

        given = await asyncio.to_thread(preparation_for, runtime.home, environment, cwd)
    loop = loop.with_preparation(given)
    return replace(loop, cwd=str(cwd), options=dict(options), session=before.id if before else None)


async def _check_attempts(
    loop: Loop,
    before: SessionRow | None,
    given: opt.Options,
    settings: RunSettings,
    environment: RunEnvironment,
) -> None:
    """Raises what a firing would, such as for attempts that have no check to pass."""
    from treadle.attempts.options import settled

    id, fleet = before.id if before else loop.name, on_fleet(settings, given, before)
    run = Draft(id, before, given, settings, Message(loop.prompt), environment, True, fleet, id)
    await settled(run._replace(kind=sessions.TEAM if loop.team else tables.SESSION_KIND))


async def loop_notice(runtime: Runtime, loop: Loop, env: Mapping[str, str] | None = None) -> str:
    """Returns what to tell the owner of a loop, whose runs are unattended. It may be empty."""
    try:
        before = await runtime.db.read(sessions.find, loop.session) if loop.session else None
        environment = runtime.environment(Path(loop.cwd), env)
        given = opt.validate_options(loop.options, "the loop")
        settings = await settings_for(runtime, environment, Path(loop.cwd), given, before)
    except UsageError:
        # Such a loop cannot run, and its firings say why.
        return ""
    warning = loop.preparation.warning if loop.preparation else ""
    if loop.daily_cost and loop.daily_cost <= UNATTENDED_COST_USD:
        # Its own cap comes first.
        return warning
    return "\n".join(filter(None, [await cost_notice(environment, settings), warning]))


async def definition_of(runtime: Runtime, name: str) -> Loop:
    return decode_loop(await runtime.db.read(tables.find_loop, name))


async def versioned(runtime: Runtime, name: str) -> tuple[Loop, str]:
    """Returns a loop with its version, for an edit that must overwrite no other."""
    row = await runtime.db.read(tables.find_loop, name)
    return decode_loop(row), row.version


async def pause(runtime: Runtime, name: str, expect: str | None = None) -> None:
    """Stops a loop from firing. A run that has begun goes on."""
    await runtime.db.write(
        lambda tx: tables.update_loop(tx, tables.find_loop(tx, name, expect).name, paused=1)
    )


async def resume(runtime: Runtime, name: str, expect: str | None = None) -> None:
    """Ends a pause or a back-off. Recurring times that came during a pause are not made up for."""

    def work(tx: Tx) -> None:
        row = tables.find_loop(tx, name, expect)
        later = definition.to_row(decode_loop(row), time.time()).due if row.paused else None
        due = later or row.due
        tables.update_loop(tx, row.name, paused=0, failures=0, rests_until=0.0, due=due)

    await runtime.db.write(work)


async def remove(runtime: Runtime, name: str, expect: str | None = None) -> None:
    """Removes a loop. A run that has begun goes on, and findings stay in the inbox."""

    def work(tx: Tx) -> None:
        row = tables.find_loop(tx, name, expect)
        for firing in tables.open_firings(tx, row.name):
            if firing.outcome != "running":
                queue.end_firing(tx, firing.id, "skipped", "the loop was removed", time.time())
        tables.delete_loop(tx, row.name)
        path_of_loop(runtime.home, row.name).unlink(missing_ok=True)

    await runtime.db.write(work)
