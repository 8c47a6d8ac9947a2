"""The tasks that a driver has in flight."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from treadle.runtime.session import current_work
from treadle.runtime.signal import Signal


class Work:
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
