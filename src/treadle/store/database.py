"""The base of the SQLite and PostgreSQL stores: transactions, batched writes and checksums."""

import asyncio
import queue
import threading
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import msgspec

from treadle.core.errors import StoreError, UsageError

P = ParamSpec("P")
T = TypeVar("T")

URL_VARIABLE = "TREADLE_DATABASE_URL"
# Commands do not inherit these.
SECRET_VARIABLES = (URL_VARIABLE, "PGPASSWORD")
# A database checks its own structure, and not the bytes of a value.
GARBLED = (msgspec.DecodeError, UnicodeDecodeError)

WATCH_SECONDS = 0.04
# After a commit of this many writes, more are likely on their way. The next commit waits this long
# for them, so that they share its sync. A session that works alone never waits.
CROWD = 3
GATHER_SECONDS = 0.005


@contextmanager
def needing_postgres() -> Iterator[None]:
    """Explains a missing driver. It goes around the import of a module that uses psycopg."""
    try:
        yield
    except ImportError as error:
        raise UsageError(
            f"{URL_VARIABLE} is set, and PostgreSQL's driver cannot be loaded: {error}",
            "Install Treadle with its `fleet` extra.",
        ) from None


class Stale(Exception):
    """The mailbox changed after a decision was made on it. Nothing was written: decide again."""


class Tx(ABC):
    """One transaction. Statements mark their parameters with `?`."""

    rung = False

    @abstractmethod
    def run(self, sql: str, *parameters: object) -> int:
        """Runs a statement, and returns the number of rows that changed."""

    @abstractmethod
    def all(self, sql: str, *parameters: object) -> list[Any]: ...

    def one(self, sql: str, *parameters: object) -> Any:
        """The first row, or None."""
        rows = self.all(sql, *parameters)
        return rows[0] if rows else None

    @abstractmethod
    def alive(self, holder: str | None) -> bool:
        """Whether the runner with this id still exists."""

    def ring(self) -> None:
        """Wakes this process's runner too, once the transaction is committed."""
        self.rung = True


class PendingWrite(NamedTuple):
    work: Callable[[Tx], Any]
    future: asyncio.Future[Any]


class Database(ABC):
    """Drives either engine from an event loop.

    One thread writes. It commits everything that is waiting in one transaction, so a thousand
    sessions pay for one sync, and in between it looks whether another process has committed.
    """

    # Called on the event loop after another process commits, or a transaction here rings.
    on_change: Callable[[], None] | None = None

    def __init__(self, readers: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._reads = ThreadPoolExecutor(readers, thread_name_prefix="treadle-read")
        # What one pass of the event loop asks for goes to the thread together. None ends it.
        self._gathered: list[PendingWrite | None] = []
        self._writes: queue.SimpleQueue[list[PendingWrite | None]] = queue.SimpleQueue()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="treadle-write", daemon=True)
        self._thread.start()

    @property
    @abstractmethod
    def holder(self) -> str:
        """This runner's id. It counts as alive until the database is closed."""

    @abstractmethod
    async def check(self) -> str:
        """Describes the database's health in a few words, or raises `StoreError`."""

    @abstractmethod
    async def wipe(self) -> None:
        """Gives up the space of deleted rows, so that the files no longer hold them."""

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
        """Commits all of `work` or none. Writes finish in the order in which they were asked for.

        Cancelling the future does not take the write back. `work` may run more than once, so it
        changes nothing outside its transaction.
        """
        self._check_open()
        future: asyncio.Future[T] = self._loop.create_future()
        self._gather(PendingWrite(lambda tx: work(tx, *args, **kwargs), future))
        return future

    async def read(
        self, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Runs `work` on one consistent view."""
        self._check_open()
        return await self._loop.run_in_executor(
            self._reads, self._view, lambda tx: work(tx, *args, **kwargs)
        )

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
                while not self._writes.empty():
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


def session_checksum(session: str) -> int:
    return zlib.crc32(session.encode())


def row_checksum(session: str, key: object, body: bytes) -> int:
    """Computes what tells a damaged row from an intact one.

    The session's part is added, so that a fork can move a checksum without reading the body.
    """
    return session_checksum(session) + zlib.crc32(body, zlib.crc32(str(key).encode()))


def is_intact(checksum: object, session: str, key: object, body: object) -> bool:
    """Whether a row matches its checksum. Damage can also change the type of a value."""
    return isinstance(body, bytes) and checksum == row_checksum(session, key, body)
