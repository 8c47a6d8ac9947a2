"""The runtime's few helpers over asyncio: a wake-up, a queue for capacity, and named tasks."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from contextvars import ContextVar
from typing import Any

# The call, or TURN, that the running task works on.
current_work: ContextVar[str] = ContextVar("current_work", default="")


class Signal:
    """A wake-up that carries no state: whoever wakes looks for itself.

    Check your condition and then wait, with no `await` between, and no change is missed.
    """

    def __init__(self) -> None:
        self._waiting: list[asyncio.Future[None]] = []

    def fire(self) -> None:
        for woken in self._waiting:
            _wake(woken)

    async def wait(self, seconds: float | None = None) -> None:
        loop = asyncio.get_running_loop()
        self._waiting.append(woken := loop.create_future())
        timer = None if seconds is None else loop.call_later(seconds, _wake, woken)
        try:
            await woken
        finally:
            self._waiting.remove(woken)
            if timer:
                timer.cancel()


def _wake(woken: asyncio.Future[None]) -> None:
    if not woken.done():
        woken.set_result(None)


class Slots:
    """A runner's capacity: how many sessions may be at work at once.

    First come, first served. A session is known by the signal that wakes it.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        # Fires when a slot may have become free.
        self.freed = Signal()
        self._holders: set[Signal] = set()
        self._queue: dict[Signal, None] = {}

    @property
    def free(self) -> int:
        return self.capacity - len(self._holders)

    def ask(self, session: Signal) -> bool:
        """Whether the session has a slot. If not, it is in the queue, and is woken with one."""
        if session not in self._holders:
            if not self.free:
                self._queue[session] = None
                return False
            self._holders.add(session)
        return True

    def give_up(self, session: Signal) -> None:
        self._holders.discard(session)
        self._queue.pop(session, None)
        if self._queue and self.free:
            first = next(iter(self._queue))
            del self._queue[first]
            self._holders.add(first)
            first.fire()
        self.freed.fire()


class Work:
    """Tasks in flight, by name."""

    def __init__(self, changed: Signal) -> None:
        self.tasks: dict[str, asyncio.Task[None]] = {}
        self._changed = changed
        self._failures: list[BaseException] = []

    def begin(self, name: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        async def named() -> None:
            current_work.set(name)
            await work()

        def finished(task: asyncio.Task[None]) -> None:
            if self.tasks.get(name) is task:
                self._forget(name)
                self._changed.fire()

        self.tasks[name] = asyncio.create_task(named())
        self.tasks[name].add_done_callback(finished)

    @property
    def failed(self) -> bool:
        return bool(self._failures)

    def collect(self) -> None:
        """Forgets the tasks that have ended, and raises the first failure among them."""
        if self.tasks:
            for name in [name for name, task in self.tasks.items() if task.done()]:
                self._forget(name)
        if self._failures:
            raise self._failures.pop(0)

    async def cancel(self, names: Iterable[str] | None = None) -> None:
        tasks = [self.tasks[name] for name in (self.tasks if names is None else names)]
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks)

    def _forget(self, name: str) -> None:
        task = self.tasks.pop(name)
        if not task.cancelled() and (failure := task.exception()):
            self._failures.append(failure)
