"""`run` and `resume`."""

from typing import Any

import click

from treadle.app import starting
from treadle.app.runner import resumed, run_of
from treadle.app.starting import Supplies, working_directory
from treadle.cli.asking import at_terminal
from treadle.cli.common import (
    flags,
    limit_flags,
    options_from,
    print_json,
    run_flags,
    spec_flag,
    spec_under,
    text_or_stdin,
    with_runtime,
)
from treadle.cli.watching import Signals, watch
from treadle.core.errors import UsageError
from treadle.runtime.result import result_of
from treadle.runtime.runtime import Runtime
from treadle.store import sessions

json_lines_flag = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object a line, and last the result."
)
detach_flag = click.option(
    "--detach", is_flag=True, help="Hand it to the daemon, which starts if need be, and return."
)
session_flags = flags(
    click.option("--session", metavar="NAME", help="Create this session, or continue it."),
    click.option(
        "-c", "--continue", "latest", is_flag=True, help="Continue this directory's latest session."
    ),
    click.option("-C", "directory", metavar="DIR", help="Work in this directory."),
)


def _prompt(context: click.Context, argument: click.Parameter, text: str | None) -> str | None:
    if text == "-" and "-" in context.params["input"]:
        raise UsageError(
            "standard input cannot be both the prompt and an input", "Put one of them in a file."
        )
    return text and text_or_stdin(text)


@click.command()
# Read before the event loop starts, which would hold a Ctrl-C back until the input ends.
@click.argument("prompt", required=False, callback=_prompt)
@click.option(
    "--input",
    multiple=True,
    is_eager=True,
    metavar="FILE",
    help="Text for the python tool, however large: a file, a directory or -. Repeatable.",
)
@spec_flag
@session_flags
@run_flags
@detach_flag
@json_lines_flag
@with_runtime
async def run(
    runtime: Runtime,
    prompt: str | None,
    spec: str | None,
    session: str | None,
    latest: bool,
    directory: str | None,
    detach: bool,
    as_json: bool,
    **values: Any,
) -> int:
    """Work on PROMPT until it is done. `-` reads it from standard input.

    The answer goes to standard output, and progress to standard error.
    """
    given = spec_under(spec, values)
    options, directory = given.options, directory or given.cwd
    prompt = given.prompt if prompt is None else prompt
    if prompt is None:
        raise UsageError(
            "there is no PROMPT", "Give it as an argument, or as `prompt` in a --spec."
        )
    if session is None and not latest:
        session = given.session
    session = await chosen_session(runtime, session, latest, directory)
    if detach:
        from treadle.app import detaching

        id = await detaching.start(runtime, prompt, session, directory, options)
        return await _report_detached(runtime, id, as_json)
    attended, signals = at_terminal() and not as_json, Signals(runtime)
    driver = await starting.start(
        runtime, prompt, session, directory, options, Supplies(attended=attended)
    )
    if driver.session.row.fleet:
        return await report_queued(runtime, driver.session.id, as_json)
    return await watch(runtime, run_of(driver), signals, as_json, attended)


@click.command()
@click.argument("session", required=False)
@limit_flags
@detach_flag
@json_lines_flag
@with_runtime
async def resume(
    runtime: Runtime, session: str | None, detach: bool, as_json: bool, **limits: Any
) -> int:
    """Carry on an unfinished run, with its recorded settings.

    With no SESSION, this directory's latest unfinished one. A finished run prints its result again.
    """
    session = session or await _latest(runtime, ".", prefer_unfinished=True)
    if detach:
        from treadle.app import detaching

        id = await detaching.hand_over(runtime, session, options_from(limits))
        return await _report_detached(runtime, id, as_json)
    attended, signals = at_terminal() and not as_json, Signals(runtime)
    going = await resumed(runtime, session, options_from(limits), Supplies(attended=attended))
    row = await runtime.db.read(sessions.find, session)
    if row.fleet and not row.finished:
        return await report_queued(runtime, row.id, as_json)
    return await watch(runtime, going, signals, as_json, attended)


async def report_queued(runtime: Runtime, id: str, as_json: bool) -> int:
    if driver := runtime.drivers.get(id):
        await driver.left()
    return await _report_detached(runtime, id, as_json, "fleet")


async def _report_detached(runtime: Runtime, id: str, as_json: bool, to: str = "daemon") -> int:
    if as_json:
        print_json((await runtime.db.read(result_of, id)).to_dict())
    else:
        click.echo(id)
        click.echo(f"handed to the {to} · watch it with: treadle show {id} --follow", err=True)
    return 0


async def chosen_session(
    runtime: Runtime, name: str | None, latest: bool, directory: str | None
) -> str | None:
    if name is not None and latest:
        raise UsageError("--session and --continue both name a session", "Give one of them.")
    return await _latest(runtime, directory or ".") if latest else name


async def _latest(runtime: Runtime, directory: str, *, prefer_unfinished: bool = False) -> str:
    cwd = working_directory(directory)
    rows = await runtime.db.read(sessions.roots, str(cwd))
    if not rows:
        raise UsageError(
            f"there is no session in {cwd}", "`treadle sessions` lists those of every directory."
        )
    unfinished = [row for row in rows if (not row.finished or row.resumable) and not row.held]
    return (unfinished if prefer_unfinished and unfinished else rows)[0].id
