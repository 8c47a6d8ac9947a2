"""`models`, `config` and `doctor`: what is set up, and what is missing."""

import click
import msgspec

from treadle.app.doctor import examine
from treadle.app.starting import working_directory
from treadle.cli.common import json_flag, print_json, print_table, with_runtime
from treadle.core.text import visible
from treadle.models.catalog import ProviderRow
from treadle.runtime.runtime import Runtime
from treadle.settings.config import FILE_NAME, effective, untrusted_notice

STATUS_COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


@click.command()
@json_flag
@with_runtime
async def models(runtime: Runtime, as_json: bool) -> None:
    """List the providers, and what each still needs."""
    rows = runtime.place(working_directory(".")).models.usable()
    rows.sort(key=lambda row: (not row.key_set, not row.usable))
    if as_json:
        return print_json(rows)
    table = [[row.provider, _readiness(row), row.default or f"{row.provider}/NAME"] for row in rows]
    return print_table(["PROVIDER", "STATUS", "FOR EXAMPLE"], table, empty="")


def _readiness(row: ProviderRow) -> str:
    if row.usable:
        return f"ready, with {row.key_source}" if row.key_set else f"ready, if {row.base_url} is up"
    return f"needs {row.key_source}" if row.base_url else "needs --base-url"


@click.command()
@json_flag
@with_runtime
async def config(runtime: Runtime, as_json: bool) -> None:
    """Show the settings that apply in this directory, and where each comes from."""
    place = runtime.place(working_directory("."))
    values = effective(place.config, place.env)
    if notice := untrusted_notice(place.config):
        click.echo(f"warning: {notice}", err=True)
    if as_json:
        return print_json(
            {key: {"value": v, "source": source} for key, (v, source) in values.items()}
        )
    rows = [[key, msgspec.json.encode(v).decode(), source] for key, (v, source) in values.items()]
    print_table(["SETTING", "VALUE", "FROM"], rows, empty="")
    return click.echo(f"\nChange them in {visible(str(runtime.home / FILE_NAME))}", err=True)


@click.command()
@json_flag
@with_runtime
async def doctor(runtime: Runtime, as_json: bool) -> int:
    """Check this machine and the set-up. No model is called."""
    findings = await examine(runtime, working_directory("."))
    if as_json:
        print_json([finding._asdict() for finding in findings])
    else:
        for check, status, detail in findings:
            mark = click.style(status.ljust(8), STATUS_COLOURS[status])
            click.echo(f"{mark}{check:<9}{visible(detail)}".replace("\n  ", "\n" + " " * 17))
    return int(any(finding.status == "error" for finding in findings))
