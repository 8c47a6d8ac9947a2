"""`serve`."""

import asyncio
import os
from typing import Any

import click

from treadle.app.wiring import DEFAULT_CAPACITY, open_runtime
from treadle.cli.common import on_signals
from treadle.cli.options import capacity_flag, flags
from treadle.daemon.discovery import sole_daemon
from treadle.settings.home import home_path, prepare

listening_flags = flags(
    click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="Default: 127.0.0.1."),
    click.option(
        "--port",
        type=click.IntRange(0, 65535),
        metavar="N",
        help="Listen on this port. 0 takes any free one.",
    ),
    click.option(
        "--allow-host",
        "hosts",
        multiple=True,
        metavar="NAME",
        help="Also answer to this host name, as behind a proxy. Repeatable.",
    ),
)


@click.command()
@listening_flags
@capacity_flag(DEFAULT_CAPACITY)
@click.option("--verbose", is_flag=True, help="Log every request, not only changes and failures.")
def serve(host: str, port: int | None, hosts: list[str], capacity: int, verbose: bool) -> None:
    """Run the daemon: detached runs, loops and the HTTP API.

    SIGTERM or Ctrl-C ends it. Commands go on, and the next daemon resumes the runs.
    """
    from treadle.daemon import upgrade as upgrading
    from treadle.server.monitoring import log_as_json
    from treadle.server.serving import serving
    from treadle.sessions.variables import Shells

    before, installation = upgrading.handed_over(), upgrading.Installation()
    installation.pin()

    async def main() -> dict[str, Any] | None:
        """Returns what a new version needs, if one is to take over."""
        ended = asyncio.Event()
        on_signals(lambda _: ended.set())
        async with open_runtime(capacity=capacity) as runtime:
            runtime.is_outdated = installation.is_outdated
            (shells := runtime.shared(Shells)).load(before.get("shells", ()))
            async with serving(runtime, host, before.get("port", port), hosts) as address:
                upgrade = installation.ready_to_hand_over(runtime, "treadle.server.serving")
                await upgrading.unless_ended(upgrade, ended)
            passed_on = {"port": address.port, "shells": shells.dump()}
        return None if ended.is_set() else passed_on

    log_as_json("debug" if verbose else "info")
    # The lock outlasts the leases, so the next daemon finds every session free.
    with sole_daemon(prepare(home_path(os.environ)), before.get("lock")) as lock:
        if passed_on := asyncio.run(main()):
            os.set_inheritable(lock, True)
            upgrading.become_new_version(passed_on | {"lock": lock})
