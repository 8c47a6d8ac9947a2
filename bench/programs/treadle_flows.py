"""treadle_flows.py URL MODEL: twelve tasks in one session, typed as at the terminal UI.

It goes on after a run that fails, and then exits with 1.
"""

import asyncio
import sys
from pathlib import Path

from treadle import slash
from treadle.app.wiring import open_runtime
from treadle.core.errors import TreadleError
from treadle.sessions import steer

WAITING = Path("waiting")
INSTRUCTIONS = Path("AGENTS.md")


async def agree(question: str, diff: str) -> bool:
    return True


class User:
    def __init__(self, context: slash.CommandContext) -> None:
        self.context = context
        self.failures: list[str] = []

    async def type(self, line: str) -> None:
        try:
            await slash.submit(self.context, line)
        except TreadleError as error:
            self.failures.append(f"{line}: {error}")

    async def task(self, *meanwhile: str) -> None:
        """A run. Halfway through, the model waits while these lines are typed."""
        await self.type(f"Next task: {'wait' if meanwhile else 'read'}")
        if meanwhile:
            while not WAITING.exists() and not (await self.context.row()).finished:
                await asyncio.sleep(0.01)
            if WAITING.exists():
                for line in meanwhile:
                    await self.type(line)
                WAITING.unlink()
        await self.settle()

    async def settle(self) -> None:
        """Waits for the run's ending, and accepts its plan on the way."""
        runtime, session = self.context.runtime, (await self.context.row()).id
        if driver := runtime.drivers.get(session):
            await driver.left()
        if (await self.context.row()).status == "waiting":
            await steer.answer(runtime, session, "allow", None)
            await (await runtime.adopt(session, self.context.environment())).left()
        if (status := (await self.context.row()).status) != "completed":
            self.failures.append(f"a run ended as {status}")

    async def work(self) -> None:
        await self.task()
        await self.task("Mind the last line of each file.", "And the first.")
        await self.type("/plan Next task: plan")
        await self.settle()
        await self.task("/mode read-only")
        await self.type("/mode auto")
        await self.task("/goal !test -d data")
        await self.type("/btw A side question: how is it going?")
        await self.task()
        INSTRUCTIONS.write_text("Read the files in order, and skip none.\n")
        await self.task()
        await self.type("/learn A lesson about the data")
        await self.task()
        await self.type("/compact")
        await self.task()
        await self.type("/fork")
        await self.task("Say if a file is empty.")
        await self.task("/btw A side question: which file is next?")
        await self.task()


async def main(url: str, model: str) -> None:
    INSTRUCTIONS.write_text("Read the files in order.\n")
    async with open_runtime() as runtime:
        context = slash.CommandContext(runtime, Path.cwd(), confirm=agree)
        context.choose({"model": model, "base_url": url})
        await (user := User(context)).work()
    sys.exit("\n".join(user.failures) or None)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
