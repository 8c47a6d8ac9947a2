"""`web`, `pair` and `devices`: signing browsers in to the daemon's page, and out again."""

import click
from msgspec.structs import asdict

from treadle.cli.common import (
    group_or,
    json_flag,
    print_json,
    print_table,
    tell,
    warn,
    with_runtime,
)
from treadle.core.errors import UsageError
from treadle.daemon.client import ensure_daemon
from treadle.daemon.devices import CODE_SECONDS, listed, new_code, origin_of, revoke_all
from treadle.daemon.devices import revoke as revoke_device
from treadle.runtime.runtime import Runtime
from treadle.sessions.queries import timestamp

TERMS = f"The link works once, within {CODE_SECONDS // 60} minutes."
UNREACHABLE = (
    "Only this machine can reach that address. For a phone, put Tailscale or a TLS proxy in front "
    "of the daemon, and give its address with --url."
)


@click.command()
@click.option("--no-open", is_flag=True, help="Only print the link.")
@with_runtime
async def web(runtime: Runtime, no_open: bool) -> None:
    """Open the web page, signed in. It starts the daemon if none runs."""
    import webbrowser

    address = await ensure_daemon(runtime.home, runtime.env)
    link = f"{address.url}/pair?now=true#{await new_code(runtime)}"
    click.echo(link)
    tell(TERMS)
    if not no_open:
        webbrowser.open(link)


@click.command()
@click.option("--url", metavar="URL", help="Where the device reaches the daemon, as by a proxy.")
@json_flag
@with_runtime
async def pair(runtime: Runtime, url: str | None, as_json: bool) -> None:
    """Show a QR code that signs a phone in to the web page."""
    import segno

    origin = origin_of(url) if url else None
    address = await ensure_daemon(runtime.home, runtime.env)
    link = f"{origin or address.url}/pair#{await new_code(runtime)}"
    if not origin and address.host in ("127.0.0.1", "::1"):
        warn(UNREACHABLE)
    if as_json:
        return print_json({"url": link, "seconds": CODE_SECONDS})
    segno.make_qr(link).terminal(compact=True)
    return click.echo(f"{link}\n{TERMS} Whoever uses it can do all that you can.")


@group_or
@json_flag
@with_runtime
async def devices(runtime: Runtime, as_json: bool) -> None:
    """List the browsers that are signed in, or revoke them."""
    rows = [
        asdict(each) | {"created": timestamp(each.created), "seen": timestamp(each.seen)}
        for each in await listed(runtime)
    ]
    if as_json:
        return print_json(rows)
    empty = "No devices. `treadle web` signs this machine in, and `treadle pair` a phone."
    return print_table(["ID", "NAME", "PAIRED", "SEEN"], [[*row.values()] for row in rows], empty)


@devices.command()
@click.argument("id", required=False)
@click.option("--all", "every", is_flag=True, help="Every device, and every unused link.")
@with_runtime
async def revoke(runtime: Runtime, id: str | None, every: bool) -> None:
    """Sign a device out."""
    if bool(id) == every:
        raise UsageError("name one device, or give --all", "`treadle devices` lists them.")
    if id:
        await revoke_device(runtime, id)
    click.echo(f"Revoked {1 if id else await revoke_all(runtime)}.")
