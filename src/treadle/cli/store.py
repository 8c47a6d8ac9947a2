"""`store copy`."""

import os

import click

from treadle.cli.common import json_flag, print_json
from treadle.core.errors import UsageError
from treadle.settings.home import home_path
from treadle.store.database import URL_VARIABLE, needing_postgres


@click.group()
def store() -> None:
    """Move the store to PostgreSQL."""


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
