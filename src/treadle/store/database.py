"""What the rest of Treadle needs from a database, and the checksums that find damaged rows."""

import asyncio
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Concatenate, ParamSpec, TypeVar

import msgspec

from treadle.core.errors import StoreError, UsageError

P = ParamSpec("P")
T = TypeVar("T")

URL_VARIABLE = "TREADLE_DATABASE_URL"
# Commands do not inherit these.
SECRET_VARIABLES = (URL_VARIABLE, "PGPASSWORD")
# A database checks its own structure, and not the bytes of a value.
GARBLED = (msgspec.DecodeError, UnicodeDecodeError)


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


class SessionDamaged(StoreError):
    """One session's rows are not as they were written. No other session is concerned."""

    def __init__(self, session: str, fault: str) -> None:
        super().__init__(
            f"session {session} is damaged: {fault}",
            f"`treadle store repair {session}` keeps all that is intact, and runs nothing. "
            "`treadle export` works as it is.",
        )
        self.session = session
        self.fault = fault


class Tx(ABC):
    """One transaction. Statements mark their parameters with `?`."""

    rung = False

    @abstractmethod
    def run(self, sql: str, *parameters: object) -> int:
        """Returns the number of rows that changed."""

    @abstractmethod
    def all(self, sql: str, *parameters: object) -> list[Any]: ...

    def one(self, sql: str, *parameters: object) -> Any:
        """The first row, or None."""
        return next(iter(self.all(sql, *parameters)), None)

    @abstractmethod
    def alive(self, holder: str | None) -> bool:
        """Whether the runner with this id still exists."""

    def ring(self) -> None:
        """Wakes this process's runner too, once the transaction is committed."""
        self.rung = True


class Database(ABC):
    # Called on the event loop after another process commits, or a transaction here rings.
    on_change: Callable[[], None] | None = None

    @property
    @abstractmethod
    def holder(self) -> str:
        """This runner's id. It counts as alive until the database is closed."""

    @abstractmethod
    def write(
        self, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[T]:
        """Commits all of `work` or none. Writes finish in the order in which they were asked for.

        Cancelling the future does not take the write back. `work` may run more than once, so it
        changes nothing outside its transaction.
        """

    @abstractmethod
    async def read(
        self, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Runs `work` on one consistent view."""

    @abstractmethod
    async def check(self) -> str:
        """Describes the database's health in a few words, or raises `StoreError`."""

    @abstractmethod
    async def wipe(self) -> None:
        """Gives up the space of deleted rows, so that the files no longer hold them."""

    @abstractmethod
    async def close(self) -> None: ...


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
