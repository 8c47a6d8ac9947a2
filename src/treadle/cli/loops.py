"""`loop`: adds, lists, fires and removes loops."""

import time
from typing import Any

import click
from msgspec.structs import replace

from treadle.cli.common import choice, json_flag, print_json, print_table, tell, with_runtime
from treadle.cli.foreground import Foreground
from treadle.cli.options import (
    flags,
    json_lines_flag,
    run_flags,
    spec_flag,
    spec_under,
)
from treadle.cli.piped import StandardInput, stdin_flag
from treadle.cli.questions import at_terminal
from treadle.core.content import Usage
from treadle.core.text import plain
from treadle.daemon.discovery import address_of
from treadle.loops import operations, queries, schedule, triggers
from treadle.loops.definition import TRIGGER_KINDS, Loop, Webhook, trigger_from
from treadle.loops.operations import SandboxUndecided
from treadle.runtime.questions import NO_SANDBOX
from treadle.runtime.result import Result
from treadle.runtime.runtime import Runtime
from treadle.sessions.validation import working_directory
from treadle.settings.options import merged, validate_options
from treadle.settings.permissions import remember

# These flags are named after fields of `Loop`. An empty value unsets one.
FIELDS = (
    *("when", "afterwards", "condition", "verify", "team"),
    *("overlap", "session", "daily_cost", "offline"),
)

loop_flags = flags(
    click.argument("name"),
    click.argument("prompt", required=False),
    stdin_flag,
    click.option("--every", metavar="DURATION", help="Fire at this interval."),
    click.option("--cron", metavar="EXPR", help="Fire at these times, as in '30 9 * * mon-fri'."),
    click.option("--at", metavar="TIME", help="Fire once: 2030-01-31T09:00, 09:00 or 2h."),
    click.option("--tz", metavar="ZONE", help="For --cron and --at (default: this machine's)."),
    click.option("--watch", multiple=True, metavar="GLOB", help="Fire when these files change."),
    click.option("--webhook", is_flag=True, help="Fire on a signed request to the daemon."),
    click.option("--mcp", metavar="SERVER", help="Fire on this MCP server's notifications."),
    click.option("--resource", multiple=True, metavar="URI", help="With --mcp: only on these."),
    click.option("--when", metavar="COMMAND", help="Run only if this succeeds. It costs nothing."),
    click.option(
        "--condition", metavar="TEXT", help="Run only if a model finds this true. It costs."
    ),
    click.option(
        "--afterwards", metavar="COMMAND", help="Give this the run's answer and findings."
    ),
    click.option("--verify/--no-verify", default=None, help="Have a checker test each finding."),
    click.option(
        "--overlap",
        type=choice(["skip", "queue"]),
        help="What a firing does while an earlier one is unfinished.",
    ),
    click.option("--team/--no-team", default=None, help="Give each run to a team."),
    click.option("--session", metavar="NAME", help="Run in this existing conversation."),
    click.option(
        "--daily-cost",
        type=click.FloatRange(min=0),
        metavar="USD",
        help="Park before this loop spends more in a day. 0 removes the cap.",
    ),
    click.option("--offline/--online", default=None, help="Give the run no network."),
    click.option("-C", "directory", metavar="DIR", help="Work in this directory."),
    spec_flag,
    run_flags,
    json_flag,
)


@click.group()
def loop() -> None:
    """Work that recurs. Loops fire while `treadle serve` runs."""


async def _defined(
    runtime: Runtime, name: str, values: dict[str, Any], before: Loop | None
) -> Loop:
    timing = {flag: values.pop(flag) for flag in (*TRIGGER_KINDS, "tz", "resource")}
    trigger = trigger_from(runtime.env, before.trigger if before else None, **timing)
    own = {field: value for field in FIELDS if (value := values.pop(field)) is not None}
    own = {
        field: value if isinstance(value, bool) else value or None for field, value in own.items()
    }
    prompt, directory, path = (values.pop(key) for key in ("prompt", "directory", "spec"))
    stdin = values.pop("stdin")
    spec = spec_under(path, values)
    base = before or Loop(name=name, prompt="", cwd=".", trigger=trigger)
    cwd = directory or spec.cwd or base.cwd
    typed = prompt
    if typed and (prompt := await StandardInput(stdin, values["encoding"]).prompt(typed)) != typed:
        prompt = runtime.environment(working_directory(cwd)).clean_text(prompt)
    return replace(
        base,
        trigger=trigger,
        prompt=(spec.prompt or base.prompt) if prompt is None else prompt,
        cwd=cwd,
        options=dict(merged(validate_options(base.options, f"the loop {name}"), spec.options)),
        **({"session": spec.session or base.session} | own),
    )


async def _agreed(runtime: Runtime, loop: Loop) -> Loop:
    """Where no sandbox works, asks the person at the terminal whether the loop may do without."""
    try:
        if at_terminal():
            await operations.validated(runtime, loop)
    except SandboxUndecided as error:
        question = f"{error.message}.\nAlways allow that in this project?"
        if not click.confirm(plain(question), err=True):
            raise
        remember(runtime.home, error.project, [NO_SANDBOX])
    return loop


async def confirm(runtime: Runtime, stored: Loop, as_json: bool) -> None:
    if stored.condition:
        tell("--condition pays for a model at each firing. --when is free.")
    if notice := await operations.loop_notice(runtime, stored):
        tell(notice)
    if not address_of(runtime.home):
        tell("It will not fire until the daemon runs: `treadle service start`.")
    if as_json:
        return print_json(stored)
    upcoming = await queries.upcoming(runtime, stored.name, time.time(), 1)
    click.echo(plain(" · next ".join([f"{stored.name}: {stored.trigger}", *upcoming])))
    if isinstance(stored.trigger, Webhook):
        click.echo(f"secret: {stored.trigger.secret}")
    return None


@loop.command()
@loop_flags
@with_runtime
async def add(runtime: Runtime, name: str, as_json: bool, **values: Any) -> None:
    """Add a loop that works on PROMPT each time it fires."""
    wanted = await _agreed(runtime, await _defined(runtime, name, values, None))
    await confirm(runtime, await operations.add(runtime, wanted), as_json)


@loop.command()
@loop_flags
@with_runtime
async def edit(runtime: Runtime, name: str, as_json: bool, **values: Any) -> None:
    """Change what is given, and keep the rest. An empty value unsets a command or a condition."""
    before, version = await operations.versioned(runtime, name)
    changed = await _agreed(runtime, await _defined(runtime, name, values, before))
    await confirm(runtime, await operations.edit(runtime, changed, expect=version), as_json)


@loop.command("list")
@json_flag
@with_runtime
async def list_(runtime: Runtime, as_json: bool) -> None:
    """List the loops."""
    found = await queries.listed(runtime)
    if as_json:
        return print_json(found)
    return print_table(queries.HEADS, [each.cells() for each in found], "There are no loops.")


@loop.command()
@click.argument("name")
@json_flag
@with_runtime
async def show(runtime: Runtime, name: str, as_json: bool) -> None:
    """Show a loop's definition and its notes."""
    found = await queries.status(runtime, name)
    return print_json(found) if as_json else click.echo(plain(found.description()))


@loop.command()
@click.argument("name")
@click.option("-n", "count", type=click.IntRange(1, 100_000), default=20, help="How many.")
@json_flag
@with_runtime
async def history(runtime: Runtime, name: str, count: int, as_json: bool) -> None:
    """List a loop's firings, newest first."""
    found = await queries.history(runtime, name, count)
    if as_json:
        return print_json(found)
    return print_table(queries.FIRED_HEADS, [each.cells() for each in found], "It has not fired.")


@loop.command("next")
@click.argument("name")
@click.option("--after", metavar="ISO_TIME", help="Count from this time, not from now.")
@click.option("-n", "count", type=click.IntRange(1, queries.MAX_TIMES), default=5, help="How many.")
@json_flag
@with_runtime
async def next_(runtime: Runtime, name: str, after: str | None, count: int, as_json: bool) -> None:
    """Show when a loop fires next."""
    trigger, now = (await operations.definition_of(runtime, name)).trigger, time.time()
    zone = trigger.tz if isinstance(trigger, schedule.Cron) else None
    start = now if after is None else schedule.parse_time(after, zone, now)
    times = await queries.upcoming(runtime, name, start, count)
    if as_json:
        return print_json(times)
    return click.echo("\n".join(times) or "No time is scheduled.", err=not times)


@loop.command()
@click.argument("name")
@json_lines_flag
@with_runtime
async def run(runtime: Runtime, name: str, as_json: bool) -> int:
    """Fire a loop once, now, in the foreground."""
    foreground = Foreground(runtime, as_json)
    going = await triggers.run_now(runtime, name, foreground.caller)
    if not isinstance(going, queries.FiringSummary):
        code = await foreground.watch_new(going)
        (last,) = await queries.history(runtime, name, 1)
        return 0 if (last.session, last.outcome) == (going.session.id, "quiet") else code
    if as_json:
        free = Result("", "completed", going.text, Usage(cost_usd=0.0)).to_dict()
        print_json(free | {"session": None, "status": going.outcome})
    else:
        click.echo(plain(f"{going.outcome}, with no model call: {going.text}"), err=True)
    return int(going.outcome == "failed")


@loop.command()
@click.argument("name")
@with_runtime
async def pause(runtime: Runtime, name: str) -> None:
    """Stop a loop from firing. A run that has begun goes on."""
    await operations.pause(runtime, name)


@loop.command()
@click.argument("name")
@with_runtime
async def resume(runtime: Runtime, name: str) -> None:
    """Let a loop fire again, after a pause or a back-off."""
    await operations.resume(runtime, name)


@loop.command()
@click.argument("name")
@with_runtime
async def remove(runtime: Runtime, name: str) -> None:
    """Remove a loop and its notes. Its findings and sessions stay."""
    await operations.remove(runtime, name)
