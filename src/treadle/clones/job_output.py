"""Keeps the end of each background command's output in the log, where every machine can read it."""

import asyncio
from contextlib import suppress

from treadle.core.content import Value
from treadle.core.errors import TreadleError
from treadle.core.events import Ending, JobStarted, Noted, Record
from treadle.core.keys import Note
from treadle.core.next_action import open_jobs
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.store.database import Tx
from treadle.store.events import select_events

KEPT_BYTES = 8000
# More is masked than is kept, so that no cut splits a secret.
READ_BYTES = 4 * KEPT_BYTES
POLL_SECONDS = 1.0
# The pause after a record grows, so a command that prints all night adds about a megabyte.
GROWTH, LONGEST_SECONDS = 1.25, 300.0


class JobTail(Value, frozen=True):
    text: str = ""
    # Whether the command printed more than this.
    is_cut: bool = False
    # How it has ended, if it has.
    outcome: str | None = None


TAIL = Note[JobTail]("job.tail.{}")


def read_tail(tx: Tx, session: str, job: JobStarted) -> JobTail:
    for record in select_events(tx, session, (), [TAIL.about(job.key).name])[-1:]:
        if isinstance(record.event, Noted) and (tail := TAIL.decode(record.event.value)):
            return tail
    return JobTail()


class JobTails(Feature):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._watched: dict[str, tuple[JobStarted, asyncio.Task[None]]] = {}
        self._recording = asyncio.Lock()

    async def open(self) -> None:
        for job in open_jobs(self.session.state).values():
            self._watch(job.started)

    def observe(self, record: Record) -> None:
        if isinstance(record.event, JobStarted):
            self._watch(record.event)

    async def at_ending(self, status: Ending) -> None:
        await self.close()
        for job, _ in self._watched.values():
            await self._record(job)

    async def close(self) -> None:
        for _, task in self._watched.values():
            task.cancel()

    def _watch(self, job: JobStarted) -> None:
        runtime = self.session.runtime
        if job.kind == "command" and job.home == runtime.job_client.home:
            self._watched[job.key] = job, runtime.spawn(self._follow(job))

    async def _follow(self, started: JobStarted) -> None:
        job, pause = self.session.runtime.job_client.job(started.key), POLL_SECONDS
        ending = asyncio.ensure_future(job.wait_gone() if started.service else job.wait())
        try:
            # The driver finds out for itself if the lease or the store is lost.
            with suppress(TreadleError):
                while not ending.done():
                    await asyncio.wait([ending], timeout=pause)
                    if await self._record(started):
                        pause = min(pause * GROWTH, LONGEST_SECONDS)
        finally:
            ending.cancel()

    async def _record(self, started: JobStarted) -> bool:
        """Commits the output's end, unless the log has it already."""
        session, note = self.session, TAIL.about(started.key)
        async with self._recording:
            job = session.runtime.job_client.job(started.key)
            outcome, chunk = job.state().outcome(service=started.service), job.tail(READ_BYTES)
            # The line that is being written may end in half a secret.
            end = len(chunk.text) if outcome else max(map(chunk.text.rfind, "\r\n")) + 1
            masked = session.environment.clean_text(chunk.text[:end]).encode(errors="replace")
            # What came before the stretch that was read is not masked, and may run into it.
            masked = masked[len(masked) // 2 :] if chunk.start else masked
            text = masked[-KEPT_BYTES:].decode(errors="ignore")
            tail = JobTail(text, bool(chunk.start) or len(masked) > KEPT_BYTES, outcome)
            if is_new := tail != (note.get(session.state) or JobTail()):
                await session.commit(note.event(tail))
            return is_new
