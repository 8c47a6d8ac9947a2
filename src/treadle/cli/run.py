"""`run` and `resume`."""

import asyncio
from typing import Any

import click

from treadle.cli import piped
from treadle.cli.common import tell, with_runtime
from treadle.cli.foreground import Foreground, report_handed_over, see_off
from treadle.cli.options import (
    chosen_session,
    detach_flag,
    json_lines_flag,
    limit_flags,
    options_from,
    spec_flag,
    spec_under,
    start_flags,
)
from treadle.client import queries
from treadle.client.session import resume_run
from treadle.core.errors import UsageError
from treadle.runtime.runtime import Runtime
from treadle.sessions import start
from treadle.sessions.resume import change_address


@click.command()
@click.argument("prompt", required=False)
@click.option(
    "--input",
    multiple=True,
    metavar="FILE",
    help="Text for the python tool, however large: a file, directory, URL or -. Repeatable.",
)
@piped.stdin_flag
@spec_flag
@start_flags
@with_runtime
async def run(
    runtime: Runtime,
    prompt: str | None,
    stdin: bool | None,
    spec: str | None,
    session: str | None,
    latest: bool,
    directory: str | None,
    detach: bool,
    as_json: bool,
    **values: Any,
) -> int:
    """Work on PROMPT until it is done. `-` reads it from standard input.

    Text that is piped in beside a PROMPT is added to it. The answer goes to standard output,
    and progress to standard error.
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
    inputs = options.get("input") or ()
    is_taken = piped.is_among([spec, *([inputs] if isinstance(inputs, str) else inputs)])
    if is_taken and (prompt == "-" or stdin):
        raise UsageError(
            "standard input cannot be both the prompt and an input", "Put one of them in a file."
        )
    pipe = piped.StandardInput(False if is_taken else stdin, options.get("encoding"))
    prompt = await pipe.prompt(prompt)
    if detach:
        from treadle.daemon import client

        id = await client.start(runtime, prompt, session, directory, options)
        return await see_off(runtime, id, as_json)
    foreground = Foreground(runtime, as_json)
    driver = await start.start(runtime, prompt, session, directory, options, foreground.caller)
    rest = asyncio.create_task(pipe.send_the_rest(runtime, driver.session.id))
    try:
        return await foreground.watch_new(driver)
    finally:
        rest.cancel()


@click.command()
@click.argument("session", required=False)
@click.option("-C", "directory", metavar="DIR", help="The workspace has moved to this directory.")
@click.option("--base-url", metavar="URL", help="The model's server has moved to this address.")
@limit_flags
@detach_flag
@json_lines_flag
@with_runtime
async def resume(
    runtime: Runtime,
    session: str | None,
    directory: str | None,
    base_url: str | None,
    detach: bool,
    as_json: bool,
    **limits: Any,
) -> int:
    """Carry on an unfinished run, with its recorded settings.

    With no SESSION, this directory's latest unfinished one. A finished run prints its result again.
    """
    session = session or await queries.latest(runtime, ".", prefer_unfinished=True)
    if directory:
        from treadle.sessions import relocate

        await relocate.follow(runtime, session, directory)
    if base_url is not None and (row := await change_address(runtime, session, base_url)).held:
        tell(f"{row.id} is running, and sends its next request there")
        return 0
    if detach:
        from treadle.daemon import client

        id = await client.hand_over(runtime, session, options_from(limits))
        return await see_off(runtime, id, as_json, resumed=True)
    if await queries.is_evaluation(runtime, session):
        from treadle.cli.eval import EvalForeground

        foreground: Foreground = EvalForeground(runtime, as_json)
    else:
        foreground = Foreground(runtime, as_json)
    going = await resume_run(runtime, session, options_from(limits), foreground.caller)
    row = await queries.find(runtime, session)
    if row.fleet and not row.finished:
        await going.wait()
        return await report_handed_over(runtime, row.id, "fleet", as_json)
    return await foreground.watch(going)
