"""`worker`."""

import asyncio
import signal
from importlib.util import find_spec

import click

from treadle.app.wiring import open_runtime
from treadle.cli.options import capacity_flag
from treadle.core.errors import UsageError
from treadle.fleet.workspace import DEFAULT_QUEUE, checked_queue
from treadle.settings.options import seconds_in

CAPACITY = 32
DRAIN = "5m"


@click.command()
@click.option(
    "--fleet-queue",
    "queues",
    multiple=True,
    default=[DEFAULT_QUEUE],
    metavar="NAME",
    help=f"Take runs from this queue (default: {DEFAULT_QUEUE}). Repeatable.",
)
@capacity_flag(CAPACITY)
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
            await work(runtime, names, draining, seconds)
        return not ended.is_set()

    log_as_json("info")
    if asyncio.run(main()):
        upgrade.become_new_version({})
