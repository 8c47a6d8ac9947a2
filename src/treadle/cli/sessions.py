"""`sessions`, `show` and `jobs`: they read, and change nothing."""

import asyncio
import sys
import time

import click

from treadle.cli.common import json_events_flag, json_flag, print_json, print_table, with_runtime
from treadle.cli.progress import Progress
from treadle.core.text import one_line
from treadle.runtime.result import result_of
from treadle.runtime.runtime import Runtime
from treadle.sessions import fork, queries
from treadle.sessions.steer import HOLDER_SECONDS
from treadle.store import sessions as stored


@click.command()
@click.option("--search", metavar="TEXT", help="Only those in which a turn holds all these words.")
@click.option("--tree", is_flag=True, help="Put each fork under its origin.")
@json_flag
@with_runtime
async def sessions(runtime: Runtime, search: str | None, tree: bool, as_json: bool) -> None:
    """List the sessions, newest first."""
    hits = {} if search is None else {h.row.id: h for h in await fork.find(runtime, search)}
    rows = [hit.row for hit in hits.values()]
    if search is None:
        rows = await runtime.db.read(stored.roots)
    placed = fork.lineage(rows) if tree else [(0, row) for row in rows]
    if as_json:
        return print_json([_described(row, depth, hits.get(row.id), tree) for depth, row in placed])
    none_yet = 'There are no sessions yet. Start one with: treadle run "…"'
    return print_table(
        ["SESSION", "STATUS", "ACTIVE", "PROJECT", "MATCH" if hits else "TITLE"],
        [
            [
                f"{'│ ' * (depth - 1)}└ {row.id}" if depth else row.id,
                row.status,
                ago(row.updated),
                row.settings.project.rpartition("/")[2],
                hits[row.id].excerpt if hits else _title(row),
            ]
            for depth, row in placed
        ],
        empty=none_yet if search is None else "No session holds those words.",
    )


def _title(row: stored.SessionRow) -> str:
    if row.obstacle and (row.held or row.detached):
        return f"{row.title} ({one_line(row.obstacle, 200)})"
    return row.title


def _described(
    row: stored.SessionRow, depth: int, hit: fork.Hit | None, tree: bool
) -> dict[str, object]:
    described = queries.describe_session(row)
    if tree:
        described |= {"origin": row.origin, "depth": depth}
    if hit:
        described["match"] = {"session": hit.session, "seq": hit.seq, "text": hit.excerpt}
    return described


def ago(at: float) -> str:
    seconds = time.time() - at
    for unit, size in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{seconds // size:.0f}{unit} ago"
    return "now"


@click.command()
@click.argument("session")
@click.option("--follow", is_flag=True, help="Go on for as long as a runner drives it.")
@json_events_flag
@with_runtime
async def show(runtime: Runtime, session: str, follow: bool, as_json: bool) -> None:
    """Show what a session has done."""
    id = (await runtime.db.read(stored.find, session)).id

    async def until_left() -> None:
        while follow and (await runtime.db.read(stored.find, id)).held:
            await runtime.store_changed.wait(HOLDER_SECONDS)

    progress = Progress(sys.stdout, id)
    async for record in runtime.follow(id, 0, asyncio.create_task(until_left())):
        if not as_json:
            progress.draw(record)
        elif record.session == id:
            print_json(record.to_dict())
    if not as_json:
        progress.closing(await runtime.db.read(result_of, id))


@click.command()
@click.argument("session", required=False)
@json_flag
@with_runtime
async def jobs(runtime: Runtime, session: str | None, as_json: bool) -> None:
    """List a session's background commands and children or, with no SESSION, all open ones."""
    found = await queries.list_jobs(runtime, session)
    if as_json:
        return print_json(found)
    columns = ("session", "id", "kind", "status", "label")
    rows = [[job[column] for column in columns] for job in found]
    return print_table([column.upper() for column in columns], rows, empty="There are no jobs.")
