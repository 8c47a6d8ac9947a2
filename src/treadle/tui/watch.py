"""Keeps up with one session, whichever process runs it."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from typing import NamedTuple

from treadle.core.content import Usage
from treadle.core.errors import TreadleError
from treadle.core.mail import Say
from treadle.daemon.discovery import address_of
from treadle.runtime.concurrency import Signal
from treadle.runtime.driver import Driver
from treadle.runtime.runtime import Runtime
from treadle.sessions import resume as resuming
from treadle.sessions import steer
from treadle.sessions.caller import Supplies
from treadle.store import jobs, log, mailbox, questions, sessions, spend
from treadle.store.database import Tx
from treadle.tools import todo
from treadle.tui.conversation import Block, Conversation

# However fast events come, the tables are read no more often than this.
LEAST_SECONDS = 0.05


class Standing(NamedTuple):
    """What the store's tables say of a session now."""

    row: sessions.SessionRow
    questions: list[questions.Asked]
    # The user's texts that the model has not had yet, by key.
    queued: dict[str, Say]
    jobs: list[jobs.JobRow]
    spent: Usage


def standing_of(tx: Tx, session: str) -> Standing | None:
    if (row := sessions.get(tx, session)) is None:
        return None
    queued = {
        item.key.removeprefix(steer.KEY_PREFIX): item.body
        for item in mailbox.pending(tx, session)
        if isinstance(item.body, Say) and item.body.source == "user"
    }
    return Standing(
        row,
        questions.open_under(tx, session),
        queued,
        [job for job in jobs.under(tx, session) if job.outcome is None],
        spend.total_under(tx, session),
    )


class Watch:
    """It can begin before its session does, so that nothing of the first run is missed."""

    # Only once the session has `begun`.
    standing: Standing

    def __init__(self, runtime: Runtime, session: str, supplies: Supplies) -> None:
        self.id = session
        self.begun = False
        self.conversation = Conversation(session)
        # Why this process could not drive the run. It tries again only when it is asked to.
        self.fault: TreadleError | None = None
        self._runtime = runtime
        self._supplies = supplies
        self._driver: Driver | None = None
        self._seq = 0
        self._stale = False
        self._woken = Signal()

    async def open(self) -> None:
        """Reads only the end of the log."""
        if await self._read_standing():
            self._seq = self.standing.row.seq
            page = await self._runtime.db.read(log.page_ending_at, self.id, self._seq)
            self.conversation = Conversation.of(self.id, page)

    @property
    def elsewhere(self) -> bool:
        row = self.standing.row
        return row.held and row.root not in self._runtime.drivers and self._driver is None

    async def run(self, on_record: Callable[[], None], on_standing: Callable[[], None]) -> None:
        """Until it is cancelled."""
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._follow(on_record))
                group.create_task(self._keep_standing(on_standing))
                group.create_task(self._recall_todo())
        except* TreadleError as errors:
            raise errors.exceptions[0] from None

    def look_again(self) -> None:
        self._stale = True
        self._woken.fire()

    async def load_earlier(self) -> None:
        conversation, last = self.conversation, self.conversation.after
        page = await self._runtime.db.read(log.page_ending_at, self.id, last)
        if conversation.after == last:
            conversation.prepend(page)

    async def resume(self) -> None:
        self.fault = None
        self._driver = await resuming.carry_on(self._runtime, self.standing.row, self._supplies)
        self.look_again()

    async def _follow(self, on_record: Callable[[], None]) -> None:
        async with aclosing(self._runtime.follow(self.id, self._seq)) as records:
            async for record in records:
                self.conversation.apply(record)
                on_record()
                if record.seq:
                    self._seq = record.seq if record.session == self.id else self._seq
                    self.look_again()

    async def _keep_standing(self, on_standing: Callable[[], None]) -> None:
        while True:
            self._stale = False
            try:
                if await self._read_standing():
                    await self._keep_driven()
            except TreadleError as error:
                if str(error) != str(self.fault):
                    self.conversation.blocks.append(Block("error", str(error)))
                self.fault = error
            on_standing()
            await asyncio.sleep(LEAST_SECONDS)
            if not self._stale:
                await self._woken.wait(steer.HOLDER_SECONDS)

    async def _read_standing(self) -> bool:
        if standing := await self._runtime.db.read(standing_of, self.id):
            self.standing, self.begun = standing, True
            if standing.row.seq > self._seq:
                self._runtime.nudge(self.id)
        return standing is not None

    async def _keep_driven(self) -> None:
        """Takes over an unfinished run that no process holds."""
        row, before = self.standing.row, self._driver
        self._driver = self._runtime.drivers.get(self.id)
        if self._driver or row.parent:
            self.fault = None
        elif before and before.error:
            raise before.error
        elif not (row.finished or row.held or self.fault or self._is_left_alone()):
            await self.resume()

    def _is_left_alone(self) -> bool:
        row = self.standing.row
        tended = row.detached and not row.obstacle and address_of(self._runtime.home)
        return bool(tended) or resuming.is_held_back(row, self.standing.questions)

    async def _recall_todo(self) -> None:
        """The list may be older than the page that was read."""
        if self.conversation.after and self.conversation.todo is None:
            state = await self._runtime.db.read(log.load, self.id)
            if self.conversation.todo is None:
                self.conversation.todo = state.notes.get(todo.TOPIC)
