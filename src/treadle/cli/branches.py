"""`fork` and `name`."""

import click

from treadle.cli.common import json_flag, print_json, with_runtime
from treadle.runtime.runtime import Runtime
from treadle.sessions import fork as branches
from treadle.sessions.queries import describe_session
from treadle.store.sessions import SessionRow

new_id_flag = click.option("--session", "id", metavar="ID", help="The new session's id.")


@click.command()
@click.argument("session")
@click.option(
    "--at",
    type=int,
    metavar="EVENT",
    help="The last event to keep: its `seq` in `treadle show --json`.",
)
@new_id_flag
@json_flag
@with_runtime
async def fork(
    runtime: Runtime, session: str, at: int | None, id: str | None, as_json: bool
) -> None:
    """Start a new session from a copy of another's conversation.

    It prints the new id. None of your files change, and SESSION goes on undisturbed. The fork of a
    session in a worktree gets its own, with the files as they were at that event.
    """
    announce(await branches.fork(runtime, session, at, id), as_json)


def announce(row: SessionRow, as_json: bool) -> None:
    if as_json:
        print_json(describe_session(row))
    else:
        click.echo(row.id)
        click.secho(f"go on with: treadle run --session {row.id} …", err=True, dim=True)


@click.command()
@click.argument("session")
@click.argument("title")
@json_flag
@with_runtime
async def name(runtime: Runtime, session: str, title: str, as_json: bool) -> None:
    """Give a session a title, which then finds it as its id does."""
    row = await branches.name(runtime, session, title)
    if as_json:
        print_json(describe_session(row))
