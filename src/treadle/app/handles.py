"""What a program holds: a session, or one run of it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from msgspec.structs import replace

from treadle.core.events import Record, RunStarted
from treadle.core.mail import Say
from treadle.runtime.driver import Driver
from treadle.runtime.result import Result
from treadle.runtime.runtime import Runtime
from treadle.sessions import consult as consulting
from treadle.sessions import steer
from treadle.sessions.steer import Receipt


class Session:
    """Any session of the home, whichever process runs it, or none."""

    def __init__(self, runtime: Runtime, id: str) -> None:
        self._runtime = runtime
        self.id = id

    async def send(self, text: str, *, after: bool = False, key: str | None = None) -> Receipt:
        """Stores a message for the next safe point or, with `after`, for when the work is done.

        Messages with one key land once.
        """
        return await steer.send(self._runtime, self.id, Say(text, after=after), key)

    async def withdraw(self, key: str) -> bool:
        """Takes a message back. False means that it has been read."""
        return await self._runtime.db.write(steer.withdraw, self.id, key)

    async def answer(self, answer: str, *, question: str | None = None) -> None:
        """Settles a question of the session or of a child. With several open, name one."""
        await steer.answer(self._runtime, self.id, answer, question)

    async def stop(self) -> None:
        """Ends the current run with its children and jobs, and returns when they have ended."""
        await steer.stop(self._runtime, self.id)

    async def consult(self, question: str) -> Result:
        """Has a read-only copy of the session answer. The session itself is not changed."""
        return await consulting.consult(self._runtime, self.id, question)


class Run:
    """One run. Iterate over it for its events and those of its children."""

    def __init__(
        self,
        runtime: Runtime,
        run: Driver | Result,
        number: int,
        after: int,
        output_type: Any = None,
    ) -> None:
        self._output_type = output_type
        self._runtime = runtime
        self._run = run
        self._number = number
        self._after = after
        self.session = Session(runtime, run.session if isinstance(run, Result) else run.session.id)

    async def send(self, text: str, *, after: bool = False, key: str | None = None) -> Receipt:
        """As `Session.send`. A message that comes too late for this run waits for the next."""
        return await self.session.send(text, after=after, key=key)

    async def withdraw(self, key: str) -> bool:
        """As `Session.withdraw`."""
        return await self.session.withdraw(key)

    async def answer(self, answer: str, *, question: str | None = None) -> None:
        """As `Session.answer`."""
        await self.session.answer(answer, question=question)

    async def stop(self) -> None:
        """Ends this run if it has not ended, and never a later one."""
        stopped = await steer.stop(self._runtime, self.session.id, run=self._number)
        # A run that had parked has no driver left to say that it was stopped.
        if stopped and (await self.wait()).status != "completed":
            self._run = stopped

    async def wait(self) -> Result:
        """How the run ended or parked. A failure is a result too."""
        if isinstance(run := self._run, Result):
            return self._typed(run)
        await run.left()
        return self._typed(run.result())

    def _typed(self, result: Result) -> Result:
        if self._output_type is None or result.status != "completed":
            return result
        from treadle.goals.output_types import decoded

        try:
            return replace(result, value=decoded(result.text, self._output_type))
        except ValueError as error:
            # The run completed without this type.
            text = f"the answer does not fit the output_type: {error}"
            return replace(result, status="failed", text=text, value=None)

    async def __aiter__(self) -> AsyncIterator[Record]:
        id, first = self.session.id, self._after + 1
        over = asyncio.ensure_future(self.wait())
        try:
            async with aclosing(self._runtime.follow(id, self._after, over)) as records:
                async for record in records:
                    later = record.session == id and (record.seq or 0) > first
                    if later and isinstance(record.event, RunStarted):
                        return
                    yield record
        finally:
            over.cancel()


def run_of(driver: Driver, after: int | None = None) -> Run:
    session = driver.session
    after = session.row.run_seq - 1 if after is None else after
    return Run(Runtime.of(session), driver, session.row.run, after, session.place.output_type)
