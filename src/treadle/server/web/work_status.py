"""How a finished session's work stands, remembered so that a page's refreshes cost no git."""

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple

from treadle.client.queries import SessionRow
from treadle.client.session import Session
from treadle.core.errors import TreadleError
from treadle.runtime.runtime import Runtime
from treadle.undo.operations import undoable_runs
from treadle.work.state import Work

# What is done with git writes nothing to the log, so an open page notices it after this long.
FRESH_SECONDS = 30
MAX_REMEMBERED = 100


class WorkStatus(NamedTuple):
    work: Work | None = None
    # The run that an undo would take back. None if there is none, or if it has been merged.
    undoable: int | None = None


async def read_work_status(runtime: Runtime, row: SessionRow) -> WorkStatus:
    """Reads the work's status. That of an unfinished run or of a child is empty."""
    # The conversation must be readable whatever has become of the files.
    with suppress(TreadleError, OSError):
        if row.finished and not row.parent:
            work = await Session(runtime, row.id).work()
            runs = () if work.state == "merged" else await undoable_runs(runtime, row)
            return WorkStatus(work, runs[-1].number if runs else None)
    return WorkStatus()


class _Reading(NamedTuple):
    seq: int
    began: float
    task: asyncio.Task[WorkStatus]


class WorkStatusCache:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._readings: dict[str, _Reading] = {}

    async def of(self, row: SessionRow, *, fresh: bool) -> WorkStatus:
        """Reads anew if it must be `fresh`, if the log has grown, or if the last reading is old."""
        last, now = self._readings.pop(row.id, None), time.monotonic()
        if fresh or not last or last.seq != row.seq or now - last.began > FRESH_SECONDS:
            last = _Reading(row.seq, now, asyncio.create_task(read_work_status(self._runtime, row)))
        self._readings[row.id] = last
        for id in list(self._readings)[:-MAX_REMEMBERED]:
            del self._readings[id]
        return await asyncio.shield(last.task)

    async def close(self) -> None:
        await asyncio.gather(
            *(each.task for each in self._readings.values()), return_exceptions=True
        )
