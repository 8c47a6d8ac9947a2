"""`store backup`, `store repair` and `store copy`."""

import os
from pathlib import Path

import click

from treadle.cli.common import json_flag, print_json, with_runtime
from treadle.client.store import back_up, copy_to_postgres, repair_session
from treadle.core.text import visible
from treadle.runtime.runtime import Runtime


@click.group()
def store() -> None:
    """Back the store up, repair a session, or move the store to PostgreSQL."""


@store.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@json_flag
def backup(file: Path, force: bool, as_json: bool) -> None:
    """Write the whole store to FILE, as of one moment, while runs go on.

    FILE is a SQLite database, also of a store in PostgreSQL, and only you can read it.
    """
    made = back_up(os.environ, file, overwrite=force)
    if as_json:
        return print_json(made)
    count = f"{made.sessions:,} session{'s' * (made.sessions != 1)}"
    return click.echo(visible(f"Backed up {count} to {file} ({made.bytes:,} bytes)."))


@store.command()
@click.argument("session")
@json_flag
@with_runtime
async def repair(runtime: Runtime, session: str, as_json: bool) -> None:
    """Make a damaged session and its children usable again, with all that is intact.

    Nothing runs. A run that is not over then waits for your answer.
    """
    done = await repair_session(runtime, session)
    if as_json:
        return print_json(done)
    lines = [f"repaired {each.session}: {each.fault}" for each in done.repaired]
    return click.echo(visible("\n".join(lines) or f"session {done.session} is intact"))


@store.command()
@json_flag
def copy(as_json: bool) -> None:
    """Copy this home's store into the empty database that TREADLE_DATABASE_URL names.

    Every row is read back and compared. The home is left as it was.
    """
    done = copy_to_postgres(os.environ)
    if as_json:
        return print_json(done)
    return click.echo(f"Copied and verified {done.rows:,} rows in {done.tables} tables.")
