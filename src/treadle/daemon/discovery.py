"""The files of the home's one daemon: its lock, its address, its token and its log."""

import asyncio
import fcntl
import os
import secrets
import signal
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from treadle.core.content import Value
from treadle.core.errors import TreadleError, UsageError

LOCK_FILE = "daemon.lock"
ADDRESS_FILE = "daemon.json"
LOG_FILE = "daemon.log"
# A request with this header comes from the command line, so its errors name flags and not fields.
COMMAND_LINE_HEADER = "X-Treadle-Command-Line"
TOKEN_FILE = "token"
# Names the descriptor of what the last version, or the watchdog, has passed on.
HANDOVER_VARIABLE = "_TREADLE_HANDOVER"
# Long enough for a daemon that was told to end to let go of its sessions.
HANDOVER_SECONDS = 2.0
ENDING_SECONDS = 60
MAX_LOG_BYTES = 10_000_000
ROTATION_SECONDS = 5.0


class Address(Value, frozen=True):
    host: str
    port: int
    pid: int

    @property
    def url(self) -> str:
        return f"http://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


@contextmanager
def sole_daemon(home: Path, inherited: int | None = None) -> Iterator[int]:
    """Holds the daemon's lock, and gives its descriptor.

    `inherited` is the descriptor of the version which this one replaces, or of the watchdog.
    """
    (home / LOCK_FILE).touch(0o600)
    with open(home / LOCK_FILE if inherited is None else inherited, "rb") as file:
        os.set_inheritable(file.fileno(), False)
        deadline = time.monotonic() + HANDOVER_SECONDS
        while not _lock(file.fileno(), fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                other = address_of(home)
                where = f"It is process {other.pid}, at {other.url}." if other else ""
                raise UsageError(f"a daemon already serves {home}", where)
            time.sleep(0.05)
        yield file.fileno()


@contextmanager
def lock_if_left_by(home: Path, pids: Collection[int]) -> Iterator[int | None]:
    """Holds the daemon's lock, if the last daemon was one of these and has left its address."""
    with ExitStack() as files:
        lock = None
        with suppress(FileNotFoundError):
            descriptor = files.enter_context((home / LOCK_FILE).open("rb")).fileno()
            if _lock(descriptor, fcntl.LOCK_EX):
                left = msgspec.json.decode((home / ADDRESS_FILE).read_bytes(), type=Address)
                lock = descriptor if left.pid in pids else None
        yield lock


@contextmanager
def published(home: Path, address: Address) -> Iterator[None]:
    """Publishes the daemon's address for as long as the block lasts.

    The file is locked before it has its name, so a locked one never holds a stale port.
    """
    with _drafted(home, msgspec.json.encode(address)) as (draft, descriptor):
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        draft.rename(home / ADDRESS_FILE)
        try:
            yield
        finally:
            (home / ADDRESS_FILE).unlink(missing_ok=True)


def address_of(home: Path) -> Address | None:
    """Returns where the daemon listens, or None if none does."""
    with suppress(FileNotFoundError), (home / ADDRESS_FILE).open("rb") as file:
        if not _lock(file.fileno(), fcntl.LOCK_SH):
            return msgspec.json.decode(file.read(), type=Address)
    return None


def token_of(home: Path) -> str:
    """Returns the API's token, which is made on first use."""
    path = home / TOKEN_FILE
    if not path.exists():
        fresh = secrets.token_urlsafe(32).encode()
        with _drafted(home, fresh) as (draft, _), suppress(FileExistsError):
            os.link(draft, path)
    path.chmod(0o600)
    token = path.read_text("utf-8-sig", errors="replace").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise UsageError(f"{path} does not hold a token", "Delete it, and a new one is made.")
    return token


@contextmanager
def _drafted(home: Path, content: bytes) -> Iterator[tuple[Path, int]]:
    draft = home / f".draft-{secrets.token_hex(8)}"
    descriptor = os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
    try:
        os.write(descriptor, content)
        os.fsync(descriptor)
        yield draft, descriptor
    finally:
        draft.unlink(missing_ok=True)
        os.close(descriptor)


def _lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def end_daemon(home: Path) -> bool:
    """Ends the daemon, waits until it has let go of its sessions, and says if there was one."""
    if not (address := _settled_address(home)):
        return False
    with suppress(ProcessLookupError):
        os.kill(address.pid, signal.SIGTERM)
    deadline = time.monotonic() + ENDING_SECONDS
    with (home / LOCK_FILE).open("rb") as file:
        # A service manager may start the next one before we have seen the lock free.
        while not _lock(file.fileno(), fcntl.LOCK_SH) and address_of(home) in (None, address):
            if time.monotonic() > deadline:
                raise TreadleError(f"the daemon, process {address.pid}, has not ended")
            time.sleep(0.05)
    return True


def _settled_address(home: Path) -> Address | None:
    """Waits for a daemon that has the lock and no address, as while it starts or is upgraded.

    If there is none, the address that a killed one left is removed, so its watchdog gives up.
    """
    deadline = time.monotonic() + ENDING_SECONDS
    with suppress(FileNotFoundError), (home / LOCK_FILE).open("rb") as file:
        while not (address := address_of(home)) and not _lock(file.fileno(), fcntl.LOCK_SH):
            if time.monotonic() > deadline:
                raise TreadleError("the daemon is neither listening nor gone", "Try again.")
            time.sleep(0.05)
        if not address:
            (home / ADDRESS_FILE).unlink(missing_ok=True)
        return address
    return None


def open_log(home: Path) -> BinaryIO:
    return open(os.open(home / LOG_FILE, os.O_CREAT | os.O_WRONLY | os.O_APPEND, 0o600), "ab")


async def keep_rotating_log(home: Path) -> None:
    while True:
        with suppress(OSError):
            _rotate(home / LOG_FILE)
        await asyncio.sleep(ROTATION_SECONDS)


def _rotate(path: Path) -> None:
    """Begins a new log once this one is too large. One older file is kept.

    The log is the process's own output, so that a crash is in it too.
    """
    if (status := path.stat()).st_size < MAX_LOG_BYTES:
        return
    ours = [each for each in (1, 2) if os.path.samestat(os.fstat(each), status)]
    path.replace(path.with_name(f"{path.name}.1"))
    with open_log(path.parent) as fresh:
        for descriptor in ours:
            os.dup2(fresh.fileno(), descriptor)
