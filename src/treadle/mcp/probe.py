"""Tries a project's MCP servers."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

from treadle.core.errors import TreadleError
from treadle.mcp.pool import Pool
from treadle.mcp.tools import tools_of
from treadle.runtime.environment import Place
from treadle.runtime.runtime import Runtime


async def try_servers(
    runtime: Runtime, place: Place, cwd: Path, warn: Callable[[str], None]
) -> list[dict[str, Any]]:
    async def examine(name: str) -> dict[str, Any]:
        row = {"name": name, "status": "disabled", "tools": 0, "problem": None}
        if not place.config.mcp[name].enabled:
            return row
        try:
            with runtime.shared(Pool).use(name, place, cwd) as server:
                await server.link()
                tools, warnings = tools_of(server)
        except TreadleError as error:
            return row | {"status": "failed", "problem": place.clean_text(str(error))}
        for warning in warnings:
            warn(warning)
        return row | {"status": "ready", "tools": len(tools)}

    return await asyncio.gather(*map(examine, sorted(place.config.mcp)))
