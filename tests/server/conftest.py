"""A daemon in the test's own process, on a free port of loopback."""

import asyncio
import os
import time
from contextlib import AsyncExitStack

import aiohttp
import pytest

from tests.harness import PATIENCE
from treadle.app.wiring import open_runtime
from treadle.daemon.discovery import token_of
from treadle.server.serving import serving


class Daemon:
    def __init__(self, model, project):
        self.usual = {"cwd": str(project), "model": model.name, "base_url": model.url}
        self._exits = AsyncExitStack()

    async def up(self, **env):
        enter = self._exits.enter_async_context
        self.runtime = await enter(open_runtime(env=os.environ | env))
        self.url = (await enter(serving(self.runtime, "127.0.0.1", 0, ["box.example"]))).url
        self.token = token_of(self.runtime.home)
        headers = {"Authorization": f"Bearer {self.token}"}
        self.http = await enter(aiohttp.ClientSession(self.url, headers=headers))

    async def down(self):
        await self._exits.aclose()

    async def ask(self, method, path, body=None, **options):
        async with self.http.request(method, path, json=body, **options) as response:
            return response.status, await response.json()

    async def get(self, path):
        status, reply = await self.ask("GET", path)
        assert status == 200, reply
        return reply

    async def post(self, path, **body):
        status, reply = await self.ask("POST", path, body)
        assert status < 300, reply
        return reply

    async def start(self, prompt="go", **fields):
        body = self.usual | {"id": "s", "mode": "full", "prompt": prompt} | fields
        return await self.post("/api/sessions", **body)

    async def until(self, path, holds):
        deadline = time.monotonic() + PATIENCE
        while not holds(reply := await self.get(path)):
            assert time.monotonic() < deadline, reply
            await asyncio.sleep(0.01)
        return reply

    async def reaches(self, status, session="s", **fields):
        wanted = {"status": status, **fields}.items()
        return await self.until(f"/api/sessions/{session}/result", lambda r: r.items() >= wanted)


@pytest.fixture
async def daemon(model, project):
    daemon = Daemon(model, project)
    await daemon.up()
    yield daemon
    await daemon.down()
