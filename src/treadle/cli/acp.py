"""`treadle acp`."""

from typing import Any

import click

from treadle.cli.common import with_runtime
from treadle.cli.options import options_from, run_flags
from treadle.runtime.runtime import Runtime


@click.command()
@run_flags
@with_runtime
async def acp(runtime: Runtime, **values: Any) -> None:
    """Be an editor's agent, over the Agent Client Protocol."""
    # The protocol's package is slow to import, and `--help` imports this module.
    from treadle.acp.server import serve

    await serve(runtime, options_from(values))
