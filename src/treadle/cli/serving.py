"""`serve`."""

import asyncio
import os

import click

from treadle.app.daemon.presence import sole_daemon
from treadle.app.wiring import DEFAULT_CAPACITY, open_runtime
from treadle.cli.common import on_signals
from treadle.cli.options import capacity_flag, flags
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
    from treadle.server.monitoring import log_as_json
    from treadle.server.serving import serving

    async def main() -> None:
        ended = asyncio.Event()
        on_signals(lambda _: ended.set())
        async with open_runtime(capacity=capacity) as runtime, serving(runtime, host, port, hosts):
            await ended.wait()

    log_as_json("debug" if verbose else "info")
    # The lock outlasts the leases, so the next daemon finds every session free.
    with sole_daemon(prepare(home_path(os.environ))):
        asyncio.run(main())
