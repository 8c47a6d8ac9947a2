"""Keeps up with one session, whichever process runs it."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import NamedTuple

from treadle.app import starting, steering
from treadle.app.starting import Supplies
from treadle.core.content import Usage
from treadle.core.errors import SessionBusy, TreadleError
from treadle.core.mail import Say
from treadle.runtime.driver import Driver
from treadle.runtime.runtime import Runtime
from treadle.runtime.signal import Signal
from treadle.store import jobs, log, mailbox, questions, sessions, spend
from treadle.store.database import Tx
from treadle.tools import todo
from treadle.tui.conversation import Conversation, Entry, page_ending_at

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


def standing_of(tx: Tx, session: str) -> Standing:
    queued = {
        item.key.removeprefix(steering.KEY_PREFIX): item.body
        for item in mailbox.pending(tx, session)
        if isinstance(item.body, Say) and item.body.source == "user"
    }
    return Standing(
        sessions.find(tx, session),
        questions.open_under(tx, session),
        queued,
        [job for job in jobs.under(tx, session) if job.outcome is None],
        spend.total_under(tx, session),
    )


class Watch:
    def __init__(
        self, runtime: Runtime, standing: Standing, conversation: Conversation, supplies: Supplies
    ) -> None:
        self.id = standing.row.id
        self.standing = standing
        self.conversation = conversation
        self._runtime = runtime
        self._supplies = supplies
        self._driver: Driver | None = None
        # Why this process could not drive the run. It tries again only when it is asked to.
        self.fault: TreadleError | None = None
        self._stale = False
        self._woken = Signal()

    @classmethod
    async def open(cls, runtime: Runtime, session: str, supplies: Supplies) -> "Watch":
        """Reads only the end of the log."""
        standing = await runtime.db.read(standing_of, session)
        page = await runtime.db.read(page_ending_at, standing.row.id, standing.row.seq)
        conversation = Conversation.of(standing.row.id, page)
        return cls(runtime, standing, conversation, supplies)

    @property
    def elsewhere(self) -> bool:
        row = self.standing.row
        return row.held and row.root not in self._runtime.drivers and self._driver is None

    async def run(self, on_record: Callable[[], None], on_standing: Callable[[], None]) -> None:
        """Until it is cancelled."""
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._follow(self.standing.row.seq, on_record))
                group.create_task(self._keep_standing(on_standing))
                group.create_task(self._recall_todo())
        except* TreadleError as errors:
            raise errors.exceptions[0] from None

    def look_again(self) -> None:
        self._stale = True
        self._woken.fire()

    async def load_earlier(self) -> None:
        conversation, last = self.conversation, self.conversation.after
        page = await self._runtime.db.read(page_ending_at, self.id, last)
        if conversation.after == last:
            conversation.prepend(page)

    async def resume(self) -> None:
        self.fault = None
        with suppress(SessionBusy):
            self._driver = await starting.resume(
                self._runtime, self.standing.row, {}, self._supplies
            )
        self.look_again()

    async def _follow(self, after: int, on_record: Callable[[], None]) -> None:
        async with aclosing(self._runtime.follow(self.id, after)) as records:
            async for record in records:
                self.conversation.apply(record)
                on_record()
                if record.seq:
                    self.look_again()

    async def _keep_standing(self, on_standing: Callable[[], None]) -> None:
        while True:
            self._stale = False
            self.standing = await self._runtime.db.read(standing_of, self.id)
            try:
                await self._keep_driven()
            except TreadleError as error:
                self.fault = error
                self.conversation.entries.append(Entry("error", str(error)))
            on_standing()
            await asyncio.sleep(LEAST_SECONDS)
            if not self._stale:
                await self._woken.wait(steering.HOLDER_SECONDS)

    async def _keep_driven(self) -> None:
        """Takes over an unfinished run that no process holds."""
        row, before = self.standing.row, self._driver
        self._driver = self._runtime.drivers.get(self.id)
        if self._driver or row.parent:
            self.fault = None
        elif before and before.error:
            raise before.error
        elif not (row.finished or row.held or self.fault):
            await self.resume()

    async def _recall_todo(self) -> None:
        """The list may be older than the page that was read."""
        if self.conversation.after and self.conversation.todo is None:
            state = await self._runtime.db.read(log.load, self.id)
            if self.conversation.todo is None:
                self.conversation.todo = state.notes.get(todo.TOPIC)
