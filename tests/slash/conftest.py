import asyncio
import os

import pytest

from treadle import slash
from treadle.app.wiring import open_runtime
from treadle.store import log


class User:
    """Types at a front end, and answers `agrees` to every confirmation."""

    def __init__(self, runtime, project, **options):
        self.context = slash.CommandContext(
            runtime, project, options=options, confirm=self._confirm
        )
        self.agrees = True
        self.asked = []

    async def _confirm(self, question, diff):
        self.asked.append((question, diff))
        return self.agrees() if callable(self.agrees) else self.agrees

    async def type(self, text, **how):
        return await slash.submit(self.context, text, **how)

    async def chat(self, text):
        await self.type(text)
        return await self.settled()

    async def settled(self):
        if driver := self.context.runtime.drivers.get(self.context.session):
            await asyncio.wait_for(driver.left(), 30)
            assert not driver.error
        return await self.context.row()

    async def events(self, kind):
        records = await self.context.runtime.db.read(log.read, self.context.session)
        return [record.event for record in records if record.type == kind]

    async def until(self, condition):
        async with asyncio.timeout(30):
            while not condition():
                await asyncio.sleep(0.01)


@pytest.fixture
async def user(model, project):
    async with open_runtime(
        env=os.environ | {"TREADLE_API_KEY": "sk-a-key-of-the-test"}
    ) as runtime:
        yield User(runtime, project, model=model.name, base_url=model.url, mode="full")


@pytest.fixture
async def other(project):
    """Somebody at another runner."""
    async with open_runtime() as runtime:
        yield User(runtime, project)


@pytest.fixture
def gate(project):
    """A command that waits until the test lets it go."""

    class Gate:
        command = "touch began; until [ -e open ]; do sleep 0.02; done"
        reached = (project / "began").exists
        open = (project / "open").touch

    return Gate
