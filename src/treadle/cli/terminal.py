"""Plain `treadle`, and `attach`."""

import gc
import os
from typing import Any

import click

from treadle import slash
from treadle.cli.asking import at_terminal
from treadle.cli.common import with_runtime
from treadle.cli.options import chosen_session, options_from, run_flags, session_flags
from treadle.core.errors import UsageError
from treadle.runtime.runtime import Runtime
from treadle.sessions.caller import Supplies
from treadle.sessions.validation import checked_id, working_directory
from treadle.settings.options import Options
from treadle.store import sessions


@click.command()
@session_flags
@run_flags
@with_runtime
async def tui(
    runtime: Runtime, session: str | None, latest: bool, directory: str | None, **values: Any
) -> int:
    """Open the terminal UI. Plain `treadle`, with any of these options, does the same."""
    _need_terminal('Use `treadle run "PROMPT"` in a script or a pipe, or see `treadle --help`.')
    options = options_from(values)
    session = await chosen_session(runtime, session, latest, directory)
    if session is not None and not await runtime.db.read(sessions.called, session):
        checked_id(session)
    return await _open(runtime, session, directory or ".", options)


@click.command()
@click.argument("session")
@with_runtime
async def attach(runtime: Runtime, session: str) -> int:
    """Follow and steer SESSION in the terminal UI, and take it over if its process dies."""
    row = await runtime.db.read(sessions.find, session)
    _need_terminal(f"Use `treadle show {row.id} --follow`, and `treadle send` to steer.")
    return await _open(runtime, row.id, ".", Options())


def _need_terminal(otherwise: str) -> None:
    if not (at_terminal() and os.isatty(1)) or os.environ.get("TERM") == "dumb":
        raise UsageError("the terminal UI needs a terminal", otherwise)


async def _open(runtime: Runtime, session: str | None, directory: str, options: Options) -> int:
    # What an import makes lives as long as the process, so collecting it only costs time.
    gc.disable()
    from treadle.tui import app

    gc.freeze()
    gc.enable()
    supplies = Supplies(attended=True)
    desk = slash.Desk(runtime, working_directory(directory), session, options, supplies)
    code = await app.run(desk)
    if row := await desk.stored():
        going_on = "" if row.finished else "The run is unfinished. "
        if desk.detach and not row.finished and (row.id in runtime.drivers or not row.held):
            from treadle.daemon.client import hand_over
            from treadle.sessions.steer import unattended_notice

            await hand_over(runtime, row.id)
            if notice := await unattended_notice(runtime, row.id):
                click.secho(notice, dim=True, err=True)
            going_on = "The daemon carries the run on. "
        click.secho(f"{going_on}Go on with: treadle attach {row.id}", dim=True, err=True)
    return code
