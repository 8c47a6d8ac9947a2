"""The real application on a real runtime, driven by Textual's pilot."""

import asyncio
import time
from contextlib import asynccontextmanager

import pytest
from textual import events

from tests.harness import PATIENCE
from treadle import slash
from treadle.app.wiring import open_runtime
from treadle.sessions.caller import CallerResources
from treadle.tui.app import Terminal


class User:
    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app
        self.chat = pilot.app.chat
        self.context = self.chat.controller.context

    @property
    def screen(self):
        lines = self.app.screen._compositor.render_strips()
        return "".join(line.text.rstrip() + "\n" for line in lines)

    def press(self, *keys):
        """With no pause between them, as a fast typist or a slow link delivers them."""
        for key in keys:
            self.app.post_message(events.Key(key, key if len(key) == 1 else None))

    def send(self, text, key="enter"):
        self.press(*text, key)

    def paste(self, text):
        self.app.post_message(events.Paste(text))

    async def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline and not self.app._exception, self.screen
            await asyncio.sleep(0.02)

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.screen for text in texts))

    async def idle(self, *texts):
        await self.sees("Ask anything", *texts)


@pytest.fixture
def terminal(model, project, monkeypatch):
    monkeypatch.setattr("treadle.tui.controller.READING_SECONDS", 0)

    @asynccontextmanager
    async def terminal(session="s", size=(80, 24), **options):
        usual = {"model": model.name, "base_url": model.url, "mode": "full"}
        options = {name: value for name, value in (usual | options).items() if value}
        async with open_runtime() as runtime:
            context = slash.CommandContext(
                runtime, project, session, options, CallerResources(attended=True)
            )
            async with Terminal(context).run_test(size=size) as pilot:
                yield User(pilot)

    return terminal
