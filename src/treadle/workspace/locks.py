"""File locks between processes, and work in a thread that stops when its caller is cancelled."""

import asyncio
import fcntl
import os
import subprocess
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO, TypeVar

from treadle.workspace.git import GitError

LOCK_POLL_SECONDS = 0.01
FOLDER_POLL_SECONDS = 0.05
# How often one who waits for a lock looks whether its holder is suspended.
SUSPENDED_SECONDS = 1.0

T = TypeVar("T")
_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


class LockHeld(GitError):
    """Another process has held a lock for longer than the caller would wait."""


async def interruptible(work: Callable[[], T]) -> T:
    """Runs `work` in a thread. Once the caller is cancelled, it gives up waiting for any lock."""
    token = _cancelled.set(cancelled := threading.Event())
    try:
        return await asyncio.to_thread(work)
    finally:
        cancelled.set()
        _cancelled.reset(token)


def raise_if_cancelled() -> None:
    if (cancelled := _cancelled.get()) and cancelled.is_set():
        raise GitError("the work was interrupted")


@contextmanager
def locked(path: Path, *, shared: bool = False, seconds: float = float("inf")) -> Iterator[int]:
    """Waits for the lock. It ends with the last process that has the descriptor.

    Raises `LockHeld` after `seconds`, or once the holder is seen to be suspended.
    """
    # Git makes its own files readable to all, so the folders around them are private.
    for folder in reversed([*takewhile(lambda each: not each.exists(), path.parents)]):
        folder.mkdir(mode=0o700, exist_ok=True)
    with path.open("ab", buffering=0) as file:
        _wait(path, file.fileno(), fcntl.LOCK_SH if shared else fcntl.LOCK_EX, seconds)
        # The file names its holder. A full disk must not stop whoever has come to free it.
        with suppress(OSError):
            _empty(file)
            if not shared:
                file.write(b"%d" % os.getpid())
        try:
            yield file.fileno()
        finally:
            _empty(file)


def _empty(file: BinaryIO) -> None:
    # Truncating writes to the disk's journal even when there is nothing to cut off.
    if file.seek(0, os.SEEK_END):
        file.truncate(0)


@asynccontextmanager
async def awaited_lock(path: Path) -> AsyncIterator[int]:
    """As `locked`, for a wait that may be long, and so takes no thread."""
    with ExitStack() as stack:
        asked = time.monotonic()
        while True:
            with suppress(LockHeld):
                lock = stack.enter_context(locked(path, seconds=0))
                break
            if (now := time.monotonic()) - asked >= SUSPENDED_SECONDS:
                asked = now
                _refuse_suspended(path)
            await asyncio.sleep(FOLDER_POLL_SECONDS)
        yield lock


@asynccontextmanager
async def locked_folder(
    folder: Path, on_wait: Callable[[], object] | None = None
) -> AsyncIterator[None]:
    """Locks a folder and adds no file to it. `on_wait` is called once, if another has the lock."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if on_wait:
                on_wait()
                on_wait = None
            await asyncio.sleep(FOLDER_POLL_SECONDS)
        yield
    finally:
        os.close(descriptor)


def _wait(path: Path, descriptor: int, kind: int, seconds: float) -> None:
    """Takes the lock by polling, since nothing interrupts a thread that waits in `flock`."""
    began = asked = time.monotonic()
    while True:
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        raise_if_cancelled()
        if (now := time.monotonic()) - began >= seconds:
            raise LockHeld(f"another process is using {path.parent}", "Try again when it is done.")
        if now - asked >= SUSPENDED_SECONDS:
            asked = now
            _refuse_suspended(path)
        time.sleep(LOCK_POLL_SECONDS)


def _refuse_suspended(path: Path) -> None:
    if (holder := path.read_text()).isdigit() and _is_suspended(holder):
        why = f"process {holder} is suspended while it uses {path.parent}"
        raise LockHeld(why, "Let it go on, or end it.")


def _is_suspended(pid: str) -> bool:
    with suppress(OSError):
        if os.path.isdir("/proc/self"):
            state = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2]
        else:
            asking = ["ps", "-o", "stat=", "-p", pid]
            state = subprocess.run(asking, capture_output=True).stdout
        return state.lstrip().startswith(b"T")
    return False
