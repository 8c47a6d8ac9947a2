"""Runs a session's hooks as jobs, for every kind of hook.

Each call of a hook is a job whose key follows from the log alone. A runner that comes to the same
point again therefore finds the job that was started before, and fires nothing twice.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any

import msgspec

from treadle.core.errors import TreadleError
from treadle.hooks import delivery
from treadle.hooks.delivery import HookReply
from treadle.jobs.job import Job, Launch
from treadle.runtime.effects import named_job
from treadle.runtime.session import Session
from treadle.sandbox import confinement
from treadle.settings.tables import Target
from treadle.util.files import digest

IN_SANDBOX = "A project's hooks run in the sandbox, and those of your own config do not."

Payload = dict[str, Any]
# A hook's job, or the failure to start it.
Sent = Job | HookReply


class HookJobs:
    def __init__(self, session: Session) -> None:
        self._session = session
        # The jobs that the run waits for, which a stop ends.
        self._awaited: dict[str, Job] = {}
        # For each notification, the task that starts it and the one that watches it.
        self._sending: list[asyncio.Task[Any]] = []
        self._watching: list[asyncio.Task[None]] = []

    def key(self, hook: Target | None, occasion: object) -> str:
        run = self._session.state.run
        # The budget's name is random, so a session that reuses a deleted one's id has other keys.
        identity = (self._session.id, run.number, run.settings.budget, hook, occasion)
        return f"hook-{digest(msgspec.json.encode(identity))}"

    async def confines(self, hook: Target, *, is_projects: bool) -> bool:
        """Whether a hook is sandboxed. A project's is, since it may run the model's edits."""
        return is_projects and bool(hook.command) and await confinement.applies(self._session)

    async def enclose(self, launch: Launch) -> Launch:
        return await confinement.enclose(self._session, launch, scratch_home=True)

    async def start(self, key: str, send: Callable[[Job], Awaitable[None]]) -> Sent:
        try:
            await send(job := await named_job(self._session.runtime, key, self._session.id))
        except (OSError, TreadleError) as error:
            return HookReply("failed", "", f"never started: {error}")
        return job

    async def reply(self, sent: Sent) -> HookReply:
        """Waits for a hook that holds the run up."""
        if isinstance(sent, HookReply):
            return sent
        self._awaited[sent.key] = sent
        reply = await delivery.reply_of(sent)
        self._awaited.pop(sent.key, None)
        return reply

    def beside(self, start: Coroutine[Any, Any, Sent], hear: Callable[[HookReply], None]) -> None:
        """Fires beside the run."""

        async def watch() -> None:
            sent = await asyncio.shield(sending)
            hear(sent if isinstance(sent, HookReply) else await delivery.reply_of(sent))

        sending = asyncio.create_task(start)
        self._sending.append(sending)
        self._watching.append(asyncio.create_task(watch()))

    async def stop_awaited(self) -> None:
        await asyncio.gather(*(job.stop() for job in self._awaited.values()))

    async def all_sent(self) -> None:
        await _all(self._sending)

    async def close(self, *, waits: bool = True) -> None:
        await self.all_sent()
        result = self._session.result
        # A container ends with its main process, and would take the jobs with it.
        if not waits or result is None or result.status == "interrupted":
            for task in self._watching:
                task.cancel()
        await _all(self._watching)


async def _all(tasks: Sequence[asyncio.Task[Any]]) -> None:
    """Waits for the tasks. Cancelling this leaves them running."""
    if tasks:
        await asyncio.wait(tasks)
