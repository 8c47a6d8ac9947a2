"""Keeps the daemon's log file from growing without end."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from treadle.daemon.discovery import LOG_FILE

MAX_BYTES = 10_000_000
LOOK_SECONDS = 5.0


async def keep_rotating(home: Path) -> None:
    while True:
        with suppress(OSError):
            rotate(home / LOG_FILE)
        await asyncio.sleep(LOOK_SECONDS)


def rotate(path: Path) -> None:
    """The log is the process's own output, so that a crash is in it too. One older file is kept."""
    if (status := path.stat()).st_size < MAX_BYTES:
        return
    ours = [each for each in (1, 2) if os.path.samestat(os.fstat(each), status)]
    path.replace(path.with_name(f"{path.name}.1"))
    fresh = os.open(path, os.O_CREAT | os.O_WRONLY | os.O_APPEND, 0o600)
    try:
        for descriptor in ours:
            os.dup2(fresh, descriptor)
    finally:
        os.close(fresh)
