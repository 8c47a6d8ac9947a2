"""How either engine is driven from an event loop.

One thread writes. It commits everything that is waiting in one transaction, so a thousand sessions
pay for one sync, and in between it looks whether another process has committed.
"""

import asyncio
import queue
import threading
import time
from abc import abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Concatenate, NamedTuple

from treadle.core.errors import StoreError
from treadle.store.database import Database, P, T, Tx

WATCH_SECONDS = 0.04
# After a commit of this many writes, more are likely on their way. The next commit waits this long
# for them, so that they share its sync. A session that works alone never waits.
CROWD = 3
GATHER_SECONDS = 0.005


class PendingWrite(NamedTuple):
    work: Callable[[Tx], Any]
    future: asyncio.Future[Any]


class BatchingDatabase(Database):
    def __init__(self, readers: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._reads = ThreadPoolExecutor(readers, thread_name_prefix="treadle-read")
        # What one pass of the event loop asks for goes to the thread together. None ends it.
        self._gathered: list[PendingWrite | None] = []
        self._writes: queue.SimpleQueue[list[PendingWrite | None]] = queue.SimpleQueue()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="treadle-write", daemon=True)
        self._thread.start()

    @abstractmethod
    def _attempt(self, batch: list[PendingWrite]) -> list[Any]:
        """Commits the writes, and returns the result or the exception of each."""

    @abstractmethod
    def _view(self, work: Callable[[Tx], T]) -> T: ...

    @abstractmethod
    def _changed(self) -> bool:
        """Whether `on_change` has become due since the last call."""

    @abstractmethod
    def _disconnect(self) -> None: ...

    def write(
        self, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[T]:
        self._check_open()
        future: asyncio.Future[T] = self._loop.create_future()
        self._gather(PendingWrite(lambda tx: work(tx, *args, **kwargs), future))
        return future

    async def read(
        self, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        def in_one_view() -> T:
            return self._view(lambda tx: work(tx, *args, **kwargs))

        self._check_open()
        return await self._loop.run_in_executor(self._reads, in_one_view)

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._gather(None)
        await self._loop.run_in_executor(self._reads, self._shut_down)
        self._reads.shutdown(wait=False)

    def _gather(self, write: PendingWrite | None) -> None:
        if not self._gathered:
            self._loop.call_soon(self._hand_over)
        self._gathered.append(write)

    def _hand_over(self) -> None:
        self._writes.put(self._gathered)
        self._gathered = []

    def _check_open(self) -> None:
        if self._closed:
            raise StoreError("the runner is closed", "Use it inside its `async with` block.")

    def _shut_down(self) -> None:
        self._thread.join()
        self._disconnect()

    def _serve(self) -> None:
        closing = crowded = False
        while not closing:
            waiting: list[PendingWrite | None] = []
            with suppress(queue.Empty):
                waiting += self._writes.get(timeout=WATCH_SECONDS)
                if crowded:
                    time.sleep(GATHER_SECONDS)
                while True:
                    waiting += self._writes.get_nowait()
            closing = None in waiting
            batch = [write for write in waiting if write]
            crowded = len(batch) >= CROWD
            outcomes = self._attempt(batch) if batch else []
            changed = self._changed()
            if batch or changed:
                # A loop that ended without closing its runner has nobody left to tell.
                if self._loop.is_closed():
                    return
                self._loop.call_soon_threadsafe(self._report, batch, outcomes, changed)

    def _report(self, batch: list[PendingWrite], outcomes: list[Any], changed: bool) -> None:
        for write, outcome in zip(batch, outcomes, strict=True):
            if write.future.cancelled():
                continue
            if isinstance(outcome, Exception):
                write.future.set_exception(outcome)
            else:
                write.future.set_result(outcome)
        if changed and self.on_change:
            self.on_change()
