"""`gc`, `delete` and `store`: the upkeep of a home."""

import asyncio
import os
import shutil
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import click

from treadle.app.wiring import open_runtime
from treadle.cleanup.delete import delete as delete_planned
from treadle.cleanup.delete import finish_interrupted, plan
from treadle.cleanup.gc import DEFAULT_DAYS, Report, collect, collect_on_full_disk
from treadle.cli.common import json_flag, print_json, warn, with_runtime
from treadle.cli.questions import at_terminal
from treadle.client.store import back_up, copy_to_postgres, database_url, repair_session
from treadle.core.errors import StoreError, TreadleError
from treadle.core.text import counted, visible
from treadle.runtime.runtime import Runtime
from treadle.settings.home import home_path
from treadle.settings.options import seconds_in
from treadle.util.files import MIN_FREE_BYTES


@click.command()
@click.option(
    "--older-than",
    default=f"{DEFAULT_DAYS}d",
    show_default=True,
    metavar="DURATION",
    help="Keep whatever is newer. 0 keeps only what is needed.",
)
@click.option("--dry-run", is_flag=True, help="List what would go, and remove nothing.")
@click.option(
    "--automatic", is_flag=True, help="As the daily clean-up: keep the attempts of unreviewed work."
)
@json_flag
def gc(older_than: str, dry_run: bool, automatic: bool, as_json: bool) -> None:
    """Free old job output, snapshots, worktrees and attempts. Logs and unmerged work stay."""
    seconds = 0 if older_than.strip() in ("0", "0s", "0d") else seconds_in(older_than)
    report = _collect(seconds, dry_run, automatic)
    if as_json:
        return print_json(report)
    counts = Counter[str]()
    for item in report.freed:
        counts[item.kind] += item.count
        if dry_run or item.kind in ("worktree", "clone", "ref"):
            click.echo(visible(f"{item.kind} {item.name}"))
    for reason, count in Counter(report.kept.values()).items():
        click.echo(f"kept {counted(count, 'old job')}: {reason}")
    kinds = defaultdict[str, Counter[str]](Counter)
    for each in report.also_kept:
        kinds[each.reason][each.kind] += 1
    for reason, kept in kinds.items():
        things = ("snapshots" if k == "snapshot" else counted(n, k) for k, n in kept.items())
        click.echo(visible(f"kept {', '.join(things)}: {reason}"))
    said = ", ".join(counted(count, kind) for kind, count in counts.items()) or "nothing"
    size = f" ({report.job_bytes / 1e6:,.1f} MB of job output)" if counts["job"] else ""
    return click.echo(f"{'would free' if dry_run else 'freed'} {said}{size}")


def _collect(seconds: float, dry_run: bool, automatic: bool) -> Report:
    async def with_store() -> Report:
        async with open_runtime() as runtime:
            return await collect(runtime, seconds, dry_run, automatic=automatic)

    home = home_path(os.environ)
    try:
        return asyncio.run(with_store())
    except StoreError:
        if database_url(os.environ) or shutil.disk_usage(home).free >= MIN_FREE_BYTES:
            raise
    first = collect_on_full_disk(home, seconds, dry_run)
    try:
        rest = asyncio.run(with_store())
    except StoreError:
        warn(f"the disk of {home} is full. A shorter --older-than, or 0, frees more")
        return first
    return replace(rest, freed=first.freed + rest.freed, job_bytes=first.job_bytes + rest.job_bytes)


@click.command()
@click.argument("session")
@click.option("-y", "--yes", is_flag=True, help="Drop unmerged work without asking.")
@json_flag
@with_runtime
async def delete(runtime: Runtime, session: str, yes: bool, as_json: bool) -> None:
    """Remove a session, its children and all that they left in the home."""
    finished = await finish_interrupted(runtime)
    deleted = next((each for each in finished if each.session == session), None)
    if deleted is None:
        planned = await plan(runtime, session)
        if planned.unmerged and not yes:
            asks = at_terminal() and not as_json
            if not (asks and click.confirm(visible(f"{planned.loss}. Go on?"), err=True)):
                way_on = f"`{planned.shown_by}` shows the work, and --yes drops it."
                raise TreadleError(planned.loss, f"Nothing was deleted. {way_on}")
        deleted = await delete_planned(runtime, planned)
    if as_json:
        return print_json(deleted)
    for each in deleted.dropped:
        click.echo(visible(f"dropped {each}"))
    below = f" and {counted(len(deleted.children), 'child session')}" if deleted.children else ""
    return click.echo(visible(f"deleted {deleted.session}{below}"))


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
    count = counted(made.sessions, "session")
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
