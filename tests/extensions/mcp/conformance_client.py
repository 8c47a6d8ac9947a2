"""What the conformance suite runs: Treadle's client, with a browser that always agrees."""

import asyncio
import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import aiohttp
from mcp.client.oauth import authorize_in_browser

from treadle.extensions.mcp.oauth import auth_for
from treadle.extensions.mcp.server import Server
from treadle.settings.mcp import McpServer


async def browse(url):
    async with aiohttp.ClientSession() as browser:
        await (await browser.get(url)).read()


async def main(url, home):
    definition = McpServer(url=url)
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    if "client_id" in given:
        issuer = (await auth_for(definition, home).discover()).authorization_server.issuer
        client = {key: given[key] for key in ("client_id", "client_secret")}
        definition = McpServer(url=url, issuer=issuer, **client)
    server = Server("suite", definition, {}, home)
    server.ask = partial(authorize_in_browser, open_url=browse)
    try:
        link = await server.link()
        for tool in link.catalog.tools:
            await link.call(tool.name, {"a": 1, "b": 2}, print)
    finally:
        await server.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(sys.argv[-1], Path(folder)))
