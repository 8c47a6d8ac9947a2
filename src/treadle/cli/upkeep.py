"""`stats` and `gc`."""

from collections import Counter
from typing import get_args

import click

from treadle.app.records import cleaning, statistics
from treadle.cli.common import json_flag, print_json, print_table, with_runtime
from treadle.core.text import visible
from treadle.runtime.runtime import Runtime
from treadle.settings.options import seconds_in
from treadle.store.stats import Grouping


@click.command()
@click.option("--by", type=click.Choice(get_args(Grouping), case_sensitive=False), help="One only.")
@click.option("--days", type=click.IntRange(1, 36_500), metavar="N", help="Only the last N days.")
@json_flag
@with_runtime
async def stats(runtime: Runtime, by: Grouping | None, days: int | None, as_json: bool) -> None:
    """Show tokens, cache hits and cost by day, model and project."""
    total, groups = await statistics.stats(runtime, [by] if by else get_args(Grouping), days)
    if as_json:
        return print_json({"total": total, **{f"by_{key}": rows for key, rows in groups.items()}})
    if not total.requests:
        return click.echo("No model has been asked in this time.", err=True)
    header = ["REQUESTS", "INPUT", "CACHED", "OUTPUT", "COST"]
    for number, (grouping, rows) in enumerate(groups.items()):
        click.echo(nl=number > 0)
        table = [[row.name, f"{row.requests:,}", *statistics.cells(row)] for row in (*rows, total)]
        print_table([grouping.upper(), *header], table, "")
    if total.unpriced:
        click.echo(f"\nThe costs leave out {total.unpriced:,} requests of unknown price.", err=True)
    return None


@click.command()
@click.option(
    "--older-than",
    default=f"{cleaning.DEFAULT_DAYS}d",
    show_default=True,
    metavar="DURATION",
    help="Keep whatever is newer. 0 keeps only what is needed.",
)
@click.option("--dry-run", is_flag=True, help="List what would go, and remove nothing.")
@json_flag
@with_runtime
async def gc(runtime: Runtime, older_than: str, dry_run: bool, as_json: bool) -> None:
    """Free old job output, snapshots and worktrees. Logs and unmerged work stay."""
    seconds = 0 if older_than.strip() in ("0", "0s", "0d") else seconds_in(older_than)
    report = await cleaning.collect(runtime, seconds, dry_run)
    if as_json:
        return print_json(report)
    counts = Counter[str]()
    for item in report.freed:
        counts[item.kind] += item.count
        if dry_run or item.kind == "worktree":
            click.echo(visible(f"{item.kind} {item.name}"))
    for reason, count in Counter(report.kept.values()).items():
        click.echo(f"kept {_several(count, 'old job')}: {reason}")
    said = ", ".join(_several(count, kind) for kind, count in counts.items()) or "nothing"
    size = f" ({report.job_bytes / 1e6:,.1f} MB of job output)" if counts["job"] else ""
    return click.echo(f"{'would free' if dry_run else 'freed'} {said}{size}")


def _several(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
