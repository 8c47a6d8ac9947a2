"""`store backup`, `store repair` and `store copy`."""

import os
from pathlib import Path

import click

from treadle.cli.common import json_flag, print_json, with_runtime
from treadle.core.errors import UsageError
from treadle.core.text import visible
from treadle.runtime.repair import repair_tree
from treadle.runtime.runtime import Runtime
from treadle.settings.home import home_path
from treadle.store import sessions
from treadle.store.backup import back_up
from treadle.store.database import URL_VARIABLE, needing_postgres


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
    url = os.environ.get(URL_VARIABLE, "").strip()
    count = back_up(home_path(os.environ), url, file, overwrite=force)
    size = file.stat().st_size
    if as_json:
        print_json({"file": str(file.absolute()), "sessions": count, "bytes": size})
    else:
        noun = "session" if count == 1 else "sessions"
        click.echo(visible(f"Backed up {count:,} {noun} to {file} ({size:,} bytes)."))


@store.command()
@click.argument("session")
@json_flag
@with_runtime
async def repair(runtime: Runtime, session: str, as_json: bool) -> None:
    """Make a damaged session and its children usable again, with all that is intact.

    Nothing runs. A run that is not over then waits for your answer.
    """
    id = (await runtime.db.read(sessions.find, session)).id
    repaired = await runtime.db.write(repair_tree, id)
    found = [{"session": each, "fault": fault} for each in repaired for fault in repaired[each]]
    if as_json:
        return print_json({"session": id, "repaired": found})
    lines = ["repaired {session}: {fault}".format(**each) for each in found]
    return click.echo(visible("\n".join(lines) or f"session {id} is intact"))


@store.command()
@json_flag
def copy(as_json: bool) -> None:
    """Copy this home's store into the empty database that TREADLE_DATABASE_URL names.

    Every row is read back and compared. The home is left as it was.
    """
    if not (url := os.environ.get(URL_VARIABLE, "").strip()):
        raise UsageError(f"{URL_VARIABLE} is not set", "Set it to the database to copy into.")
    with needing_postgres():
        from treadle.store.postgres_copy import copy_store
    counts = copy_store(home_path(os.environ), url)
    rows = sum(counts.values())
    if as_json:
        print_json({"rows": rows, "tables": len(counts)})
    else:
        click.echo(f"Copied and verified {rows:,} rows in {len(counts)} tables.")
