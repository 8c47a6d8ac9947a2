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

from treadle.mcp.oauth import auth_for
from treadle.mcp.server import ServerHandle
from treadle.settings.mcp import McpServer


async def browse(url):
    async with aiohttp.ClientSession() as browser:
        await (await browser.get(url)).read()


def table_for(scenario, home):
    """What a user would write of the client that the scenario has registered."""
    if scenario == "auth/basic-cimd":
        return {"client_id": "https://conformance-test.local/client-metadata.json"}
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    table = {k: given[k] for k in ("client_id", "client_secret", "signing_algorithm") if k in given}
    if "client-credentials" in scenario:
        table["grant_type"] = "client_credentials"
    if "private_key_pem" in given:
        (home / "key.pem").write_text(given["private_key_pem"])
        table["private_key_file"] = "key.pem"
    return table


async def main(url, home):
    if table := table_for(os.environ["MCP_CONFORMANCE_SCENARIO"], home):
        found = await auth_for(McpServer(url=url), home).discover()
        table["issuer"] = found.authorization_server.issuer
    server = ServerHandle("suite", McpServer(url=url, **table).resolved(home, {}, {}), {}, home)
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
