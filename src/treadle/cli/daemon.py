"""`serve` and `worker` run the processes that stay, and `service` keeps the daemon up."""

import asyncio
import os
import signal
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import click

from treadle.app.wiring import DEFAULT_CAPACITY, open_runtime
from treadle.cli.common import json_flag, on_signals, print_json
from treadle.cli.options import capacity_flag, flags
from treadle.core.errors import UsageError
from treadle.daemon import service_units
from treadle.daemon.client import SERVE, ensure_daemon
from treadle.daemon.discovery import address_of, end_daemon, sole_daemon
from treadle.fleet.workspace import DEFAULT_QUEUE, checked_queue
from treadle.settings.home import home_path, prepare
from treadle.settings.options import seconds_in

WORKER_CAPACITY = 32
DRAIN = "5m"

allow_host_flag = click.option(
    "--allow-host",
    "hosts",
    multiple=True,
    metavar="NAME",
    help="Also answer to this host name, as behind a proxy. Repeatable.",
)
listening_flags = flags(
    click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="Default: 127.0.0.1."),
    click.option(
        "--port",
        type=click.IntRange(0, 65535),
        metavar="N",
        help="Listen on this port. 0 takes any free one.",
    ),
    allow_host_flag,
)


@click.command()
@listening_flags
@capacity_flag(DEFAULT_CAPACITY)
@click.option("--verbose", is_flag=True, help="Log every request, not only changes and failures.")
def serve(host: str, port: int | None, hosts: list[str], capacity: int, verbose: bool) -> None:
    """Run the daemon: detached runs, loops and the HTTP API.

    SIGTERM or Ctrl-C ends it. Commands go on, and the next daemon resumes the runs.
    """
    from treadle.daemon import upgrade
    from treadle.server.monitoring import log_as_json
    from treadle.server.serving import serving
    from treadle.sessions.variables import Shells

    before, installation = upgrade.handed_over(), upgrade.Installation()
    installation.pin()

    async def main() -> dict[str, Any] | None:
        """Returns what a new version needs, if one is to take over."""
        ended = asyncio.Event()
        on_signals(lambda _: ended.set())
        async with open_runtime(capacity=capacity) as runtime:
            runtime.is_outdated = installation.is_outdated
            (shells := runtime.shared(Shells)).load(before.get("shells", ()))
            async with serving(runtime, host, before.get("port", port), hosts) as address:
                ready = installation.ready_to_hand_over(runtime, "treadle.server.serving")
                await upgrade.unless_ended(ready, ended)
            passed_on = {"port": address.port, "shells": shells.dump()}
        return None if ended.is_set() else passed_on

    log_as_json("debug" if verbose else "info")
    # The lock outlasts the leases, so the next daemon finds every session free.
    with sole_daemon(prepare(home_path(os.environ)), before.get("lock")) as lock:
        if passed_on := asyncio.run(main()):
            os.set_inheritable(lock, True)
            upgrade.become_new_version(passed_on | {"lock": lock})


@click.group()
def service() -> None:
    """Keep the daemon running in the background."""


@service.command()
@listening_flags
@click.option("--print", "only_print", is_flag=True, help="Print the unit, and write nothing.")
def install(host: str, port: int | None, hosts: Sequence[str], only_print: bool) -> None:
    """Write a systemd or launchd unit for `treadle serve`, and say how to start it."""
    home = home_path(os.environ)
    command = [*SERVE, f"--host={host}", *(f"--allow-host={name}" for name in hosts)]
    command += [] if port is None else [f"--port={port}"]
    unit = service_units.unit_for(sys.platform, command, home, os.environ)
    if only_print:
        return click.echo(unit.content, nl=False)
    prepare(home)
    unit.path.parent.mkdir(parents=True, exist_ok=True)
    unit.path.write_bytes(unit.content)
    first = ["treadle service stop"] if address_of(home) else []
    _advise(f"Wrote {unit.path}. To start it now and at each login, run:", [*first, *unit.enable])
    return click.echo("It gets no key from this shell: use the keyring or a key_command.")


@service.command()
def uninstall() -> None:
    """Remove the unit, and say how to end the daemon that it started."""
    unit = service_units.unit_for(sys.platform, SERVE, home_path(os.environ), os.environ)
    if not unit.path.exists():
        raise UsageError(f"there is no unit at {unit.path}")
    service_units.remove(unit)
    _advise(f"Removed {unit.path}. To end it now, run:", unit.disable)


def _advise(heading: str, commands: Sequence[str]) -> None:
    click.echo("\n  ".join([heading, *commands]))


@service.command()
@allow_host_flag
def start(hosts: Sequence[str]) -> None:
    """Start the daemon with this shell's environment, unless it runs already."""
    home = prepare(home_path(os.environ))
    if hosts and address_of(home):
        hint = "Run `treadle service stop` first. Its runs go on when it starts again."
        raise UsageError(
            "the daemon is running already, and takes host names only at its start", hint
        )
    names = (f"--allow-host={name}" for name in hosts)
    address = asyncio.run(ensure_daemon(home, os.environ, *names))
    click.echo(f"running at {address.url}")


@service.command()
def stop() -> None:
    """End the daemon. Commands go on, and the next daemon resumes the runs."""
    click.echo("stopped" if end_daemon(home_path(os.environ)) else "not running")


@service.command()
@json_flag
def status(as_json: bool) -> None:
    """Say where the daemon listens. The exit code is 1 if none runs."""
    address = address_of(home_path(os.environ))
    if as_json:
        url, pid = (address.url, address.pid) if address else (None, None)
        print_json({"running": bool(address), "url": url, "pid": pid})
    else:
        click.echo(f"running at {address.url}, process {address.pid}" if address else "not running")
    sys.exit(0 if address else 1)


@click.command()
@click.option(
    "--fleet-queue",
    "queues",
    multiple=True,
    default=[DEFAULT_QUEUE],
    metavar="NAME",
    help=f"Take runs from this queue (default: {DEFAULT_QUEUE}). Repeatable.",
)
@capacity_flag(WORKER_CAPACITY)
@click.option(
    "--drain",
    default=DRAIN,
    metavar="DURATION",
    help=f"After SIGTERM, wait this long for commands to end (default {DRAIN}).",
)
def worker(queues: list[str], capacity: int, drain: str) -> None:
    """Drive the fleet's runs. It needs TREADLE_TEMPORAL and the fleet's TREADLE_DATABASE_URL.

    SIGTERM or Ctrl-C drains it: commands end, and their sessions go on at other workers.
    """
    names, seconds = [checked_queue(name) for name in queues], seconds_in(drain)
    if find_spec("temporalio") is None:
        hint = "Install Treadle with its `fleet` extra."
        raise UsageError("a worker needs the fleet extra", hint)
    from treadle.cleanup.worker import keep_tidying
    from treadle.daemon import upgrade
    from treadle.fleet.worker import work
    from treadle.server.monitoring import log_as_json

    upgrade.handed_over()
    installation = upgrade.Installation()
    installation.pin()

    async def main() -> bool:
        """Says whether a new version is to take over."""
        ended, draining = asyncio.Event(), asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, ended.set)
        async with open_runtime(capacity=capacity) as runtime:
            replaced = installation.replaced(runtime, "treadle.fleet.worker")
            watching = asyncio.create_task(upgrade.unless_ended(replaced, ended))
            watching.add_done_callback(lambda _: draining.set())
            tidying = asyncio.create_task(keep_tidying(runtime))
            try:
                await work(runtime, names, draining, seconds)
            finally:
                tidying.cancel()
        return not ended.is_set()

    log_as_json("info")
    if asyncio.run(main()):
        upgrade.become_new_version({})
