"""A runner's one watcher of jobs: a FIFO that keepers ring, whatever the number of jobs."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from treadle.jobs.wakeup_writer import BELLS

# A keeper that is killed rings no bell, so a listener also looks this often.
RECHECK_SECONDS = 1.0


class Listener:
    def __init__(self) -> None:
        self.rung = asyncio.Event()
        # Why a keeper could not claim the job.
        self.failure = ""

    async def change(self) -> None:
        """Returns once the job may have changed since the last return."""
        recheck = asyncio.get_running_loop().call_later(RECHECK_SECONDS, self.rung.set)
        try:
            await self.rung.wait()
        finally:
            recheck.cancel()
        self.rung.clear()


class Bell:
    def __init__(self, jobs: Path) -> None:
        self._path = jobs / BELLS / os.urandom(8).hex()
        self._listeners: dict[str, set[Listener]] = {}
        self._descriptor: int | None = None
        self._unread = b""

    @contextmanager
    def listen(self, key: str) -> Iterator[Listener]:
        """Listens for a job's changes. Enter before looking at the job, or one can go unheard."""
        if self._descriptor is None:
            # On a full disk there is no bell, and the recheck alone finds each change.
            with suppress(OSError):
                self._open()
        listener = Listener()
        listeners = self._listeners.setdefault(key, set())
        listeners.add(listener)
        try:
            yield listener
        finally:
            listeners.remove(listener)
            if not listeners:
                del self._listeners[key]

    def close(self) -> None:
        if self._descriptor is not None:
            self._path.unlink(missing_ok=True)
            self._loop.remove_reader(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = None

    def _open(self) -> None:
        bells = self._path.parent
        bells.mkdir(mode=0o700, exist_ok=True)
        # Keepers remove a bell that nobody has open, so it is opened before they can see it.
        draft = bells.with_name(f".draft-{os.urandom(8).hex()}")
        os.mkfifo(draft, 0o600)
        self._descriptor = os.open(draft, os.O_RDWR | os.O_NONBLOCK)
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._descriptor, self._hear, self._descriptor)
        draft.rename(self._path)

    def _hear(self, descriptor: int) -> None:
        *lines, self._unread = (self._unread + os.read(descriptor, 65536)).split(b"\n")
        for line in lines:
            key, _, failure = line.decode(errors="replace").partition(" ")
            for listener in self._listeners.get(key, ()):
                listener.failure = failure or listener.failure
                listener.rung.set()
