"""`pr`."""

from typing import Any

import click

from treadle.cli.common import json_flag, print_json, tell, with_runtime
from treadle.client import queries
from treadle.client.session import Session
from treadle.core.text import visible
from treadle.runtime.runtime import Runtime


@click.command()
@click.argument("session", required=False)
@click.option("--draft", is_flag=True, help="Open it as a draft.")
@click.option(
    "--follow",
    is_flag=True,
    help="Give the session its failed checks and its comments, and push each verified fix.",
)
@click.option("--base", metavar="BRANCH", help="The branch to merge into. By default, yours.")
@click.option("--force", is_flag=True, help="Push work that has failed or was stopped.")
@json_flag
@with_runtime
async def pr(runtime: Runtime, session: str | None, as_json: bool, **request: Any) -> None:
    """Push a session's branch, and open its pull request with gh.

    With no SESSION, this directory's latest. After more work, it updates the same pull request.
    """
    id = await queries.latest(runtime, ".") if session is None else session
    done = await Session(runtime, id).pull_request(**request)
    if as_json:
        return print_json(done)
    tell(str(done), *done.notices)
    return click.echo(visible(done.url))
