"""`sessions`, `show`, `jobs`, `stats`, `fork` and `name`."""

import asyncio
import sys
import time
from contextlib import suppress
from typing import get_args

import click
import msgspec

from treadle.cli.common import (
    choice,
    json_events_flag,
    json_flag,
    print_json,
    print_table,
    tell,
    with_runtime,
)
from treadle.cli.progress import Progress
from treadle.client import queries
from treadle.client.jobs import list_jobs, printed_by
from treadle.client.session import Session
from treadle.core.errors import SessionDamaged, UsageError
from treadle.core.text import duration, one_line, plain
from treadle.runtime.runtime import Runtime
from treadle.sessions import statistics
from treadle.sessions.change import rename
from treadle.sessions.fork import lineage
from treadle.sessions.queries import SessionInfo, describe_session, search_sessions
from treadle.sessions.statistics import Grouping
from treadle.sessions.steer import HOLDER_SECONDS


@click.command()
@click.option("--search", metavar="TEXT", help="Only those in which a turn holds all these words.")
@click.option("--tree", is_flag=True, help="Put each fork under its origin.")
@json_flag
@with_runtime
async def sessions(runtime: Runtime, search: str | None, tree: bool, as_json: bool) -> None:
    """List the sessions, newest first."""
    hits = {} if search is None else {h.row.id: h for h in await search_sessions(runtime, search)}
    rows = [hit.row for hit in hits.values()]
    if search is None:
        rows = await queries.roots(runtime)
    nested = lineage(rows) if tree else [(0, row) for row in rows]

    marks, paused = await queries.marks(runtime, rows), await queries.paused(runtime)

    def described(depth: int, row: queries.SessionRow) -> dict[str, object]:
        fields: dict[str, object] = msgspec.to_builtins(describe_session(row))
        # Scripts have one word for an undo, however much it took back.
        fields["work"] = marks[row.id].replace("partly ", "") if row.id in marks else None
        if tree:
            fields |= {"origin": row.origin, "depth": depth}
        if hit := hits.get(row.id):
            fields["match"] = {"session": hit.session, "seq": hit.seq, "text": hit.excerpt}
        return fields

    if as_json:
        return print_json([described(depth, row) for depth, row in nested])
    none_yet = 'There are no sessions yet. Start one with: treadle run "…"'
    return print_table(
        ["SESSION", "STATUS", "WORK", "ACTIVE", "PROJECT", "MATCH" if hits else "TITLE"],
        [
            [
                f"{'│ ' * (depth - 1)}└ {row.id}" if depth else row.id,
                "paused" if row.id in paused else row.shown_status,
                marks.get(row.id, ""),
                _ago(row.updated),
                row.settings.project.rpartition("/")[2],
                hits[row.id].excerpt if hits else _title(row),
            ]
            for depth, row in nested
        ],
        empty=none_yet if search is None else "No session holds those words.",
    )


def _title(row: queries.SessionRow) -> str:
    if row.obstacle and (row.held or row.detached):
        return f"{row.title} ({one_line(row.obstacle, 200)})"
    return row.title


def _ago(at: float) -> str:
    seconds = time.time() - at
    return f"{duration(seconds)} ago" if seconds >= 60 else "now"


def _goes_on(row: queries.SessionRow) -> bool:
    """A fleet's session has no runner while it waits for a worker, or moves to another."""
    return row.held or (row.fleet and row.status in ("queued", "running") and not row.obstacle)


@click.command()
@click.argument("session")
@click.option("--follow", is_flag=True, help="Go on for as long as a runner drives it.")
@json_events_flag
@with_runtime
async def show(runtime: Runtime, session: str, follow: bool, as_json: bool) -> None:
    """Show what a session has done."""
    row = await queries.find(runtime, session)
    id = row.id

    async def until_left() -> None:
        while follow and _goes_on(await queries.find(runtime, id)):
            await runtime.store_changed.wait(HOLDER_SECONDS)

    progress = Progress(sys.stdout, id)
    async for record in runtime.follow(id, 0, asyncio.create_task(until_left())):
        if not as_json:
            progress.draw(record)
        elif record.session == id:
            print_json(record.to_dict())
    if as_json:
        return
    way_on = ""
    if await queries.is_evaluation(runtime, row.root):
        way_on = f"treadle eval {row.root}"
    else:
        # The lines above have said where a log is damaged.
        with suppress(SessionDamaged):
            work = await Session(runtime, id).work()
            if work.state != "empty" and str(work) != progress.last_line:
                progress.line(str(work))
    progress.closing(await Session(runtime, id).result(), way_on)


@click.command()
@click.argument("session", required=False)
@click.option(
    "--output", "id", metavar="JOB", help="Print the end of that command's output instead."
)
@json_flag
@with_runtime
async def jobs(runtime: Runtime, session: str | None, id: str | None, as_json: bool) -> None:
    """List a session's background commands and children or, with no SESSION, all open ones."""
    if id is not None:
        if session is None or as_json:
            raise click.UsageError("--output needs a SESSION, and does not go with --json.")
        return click.echo(plain(await printed_by(runtime, session, id)).rstrip("\n"))
    found = await list_jobs(runtime, session)
    if as_json:
        return print_json(found)
    rows = [[job.session, job.id, job.kind, job.status, job.label] for job in found]
    return print_table(["SESSION", "ID", "KIND", "STATUS", "LABEL"], rows, "There are no jobs.")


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
    forked = await Session(runtime, session).fork(at=at, id=id)
    announce(await forked.info(), as_json)


def announce(new: SessionInfo, as_json: bool) -> None:
    if as_json:
        print_json(new)
    else:
        click.echo(new.id)
        click.secho(f"go on with: treadle run --session {new.id} …", err=True, dim=True)


@click.command()
@click.argument("session")
@click.argument("title")
@json_flag
@with_runtime
async def name(runtime: Runtime, session: str, title: str, as_json: bool) -> None:
    """Give a session a title, which then finds it as its id does."""
    row = await rename(runtime, session, title)
    if as_json:
        print_json(describe_session(row))


@click.command()
@click.option("--by", type=choice(get_args(Grouping)), help="One only.")
@click.option("--days", type=click.IntRange(1, 36_500), metavar="N", help="Only the last N days.")
@click.option("--day", metavar="DAY", help="Only this day: 2030-01-31, today or yesterday.")
@json_flag
@with_runtime
async def stats(
    runtime: Runtime, by: Grouping | None, days: int | None, day: str | None, as_json: bool
) -> None:
    """Show tokens, cache hits and cost by day, model and project."""
    if day is not None and days:
        raise UsageError("--day and --days both name a time", "Give one of them.")
    period = statistics.last_days(days)
    if day is not None:
        period = statistics.one_day(statistics.parse_day(day))
    groupings = [by] if by else statistics.WHOLE_GROUPINGS
    total, groups = await statistics.stats(runtime, groupings, period)
    if as_json:
        return print_json({"total": total, **{f"by_{key}": rows for key, rows in groups.items()}})
    if not total.requests:
        return tell("No model has been asked in this time.")
    header = ["REQUESTS", "INPUT", "CACHED", "OUTPUT", "COST"]
    for number, (grouping, rows) in enumerate(groups.items()):
        click.echo(nl=number > 0)
        table = [[row.name, f"{row.requests:,}", *statistics.cells(row)] for row in (*rows, total)]
        print_table([grouping.upper(), *header], table, "")
    if total.unpriced:
        tell(f"\nThe costs leave out {total.unpriced:,} requests of unknown price.")
    return None
