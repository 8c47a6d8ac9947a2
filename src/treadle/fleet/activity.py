"""The Temporal activity that takes a session onto this worker, and drives it until it is idle."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from treadle.clones import Workspace
from treadle.core.errors import SessionBusy, StoreError, TreadleError
from treadle.core.next_action import open_jobs
from treadle.core.state import State
from treadle.daemon import supervisor
from treadle.fleet import obstacles, takeover
from treadle.fleet.capacity import PollWhileRoom
from treadle.fleet.relatives import StoredRelatives
from treadle.fleet.workflow import ACTIVITY, HOME_PATIENCE
from treadle.runtime.concurrency import Signal
from treadle.runtime.driver import Driver
from treadle.runtime.runtime import Runtime
from treadle.store import alerts, log, mailbox, sessions, units
from treadle.store.database import Tx
from treadle.workspace.git import GitError

BEAT = timedelta(seconds=1)
POLL_SECONDS = 0.25

logger = logging.getLogger(__name__)


class DriveActivity:
    """Drives a session with the rest of its unit.

    Temporal may give up on an activity whose session goes on here all the same.
    """

    def __init__(
        self, runtime: Runtime, draining: asyncio.Event, polls: Mapping[str, PollWhileRoom] = {}
    ) -> None:
        self._runtime = runtime
        self._draining = draining
        # By the name of each queue that other machines serve too.
        self._polls = polls
        self._tasks: dict[str, asyncio.Task[None]] = {}
        # The homes of the sessions that wait here for another worker's lease to lapse.
        self._elsewhere: dict[str, str] = {}

    @activity.defn(name=ACTIVITY)
    async def drive(self, id: str) -> None:
        # It keeps a slot for the session while that has no driver to ask for one.
        slots, ticket = self._runtime.slots, Signal()
        is_new = id not in self._tasks
        has_room = is_new and slots.ask(ticket)
        if poll := self._polls.get(activity.info().task_queue):
            poll.poll_ended()
        try:
            if not is_new:
                # More work may have come just as the session was leaving.
                if not (await self._attend(id) and id in await self._runtime.db.read(units.due)):
                    return
            elif not has_room and (poll or not await self._stays_at_home(id, ticket)):
                # The workflow offers it again, to the workers that have room.
                raise ApplicationError("no room", category=ApplicationErrorCategory.BENIGN)
            if id not in self._tasks:
                self._tasks[id] = asyncio.create_task(self._drive_until_idle(id, ticket))
            await self._attend(id)
        finally:
            slots.give_up(ticket)

    async def drained(self, seconds: float) -> None:
        """Waits for the sessions that go on here with no activity."""
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=seconds)

    async def _stays_at_home(self, id: str, ticket: Signal) -> bool:
        """Whether a full worker takes a session whose files it has, to queue for a slot here."""
        slots = self._runtime.slots
        with suppress(StoreError):
            if await self._runtime.db.read(_is_free_to_go, id):
                for _ in range(round(HOME_PATIENCE / BEAT)):
                    if not slots.ask(ticket):
                        activity.heartbeat(self._runtime.job_client.home)
                        await ticket.wait(BEAT.total_seconds())
                return slots.ask(ticket)
        return True

    async def _attend(self, id: str) -> bool:
        """Beats for the session's task, and says whether that has ended."""
        task = self._tasks[id]
        # A session that waits for its provider stays here, and needs no activity meanwhile.
        while not (task.done() or self._awaits_provider(id)):
            activity.heartbeat(self._elsewhere.get(id, self._runtime.job_client.home))
            await asyncio.wait([task], timeout=BEAT.total_seconds())
        return task.done()

    def _awaits_provider(self, id: str) -> bool:
        driver = self._runtime.drivers.get(id)
        return bool(driver and driver.awaits_provider)

    async def _drive_until_idle(self, id: str, ticket: Signal) -> None:
        """Drives the session for as long as it has work.

        No error leaves it, as Temporal would record the text. The relay has it tried again.
        """
        try:
            async with self._runtime.shared(StoredRelatives).following(id):
                while await self._drive_once(id, ticket):
                    pass
        except Exception as error:
            reason = str(error) if isinstance(error, TreadleError) else f"Treadle failed: {error!r}"
            reason = self._runtime.environment(None).clean_text(reason)
            logger.warning("cannot go on", extra={"session": id, "reason": reason})
            if not isinstance(error, SessionBusy):
                # A remote that is out of reach has its own alert, once that has lasted.
                is_urgent = not isinstance(error, GitError)
                with suppress(StoreError):
                    await self._runtime.db.write(obstacles.record, id, reason, is_urgent=is_urgent)
        finally:
            del self._tasks[id]
            self._elsewhere.pop(id, None)

    async def _drive_once(self, id: str, ticket: Signal) -> bool:
        """Drives the session until its driver leaves, and says whether to drive it again.

        A member may take an answer just as the session parks, which leaves no mail to wake it.
        """
        runtime = self._runtime
        while True:
            if self._draining.is_set():
                return False
            mail, taken = await runtime.db.read(_mail_of, id)
            try:
                with suppress(SessionBusy):
                    driver = await takeover.take_over(runtime, id)
                    break
            finally:
                runtime.slots.give_up(ticket)
            row = await runtime.db.read(sessions.find, id)
            self._elsewhere[id] = Workspace.of(row.settings).home
            await asyncio.sleep(POLL_SECONDS)
        self._elsewhere.pop(id, None)
        if driver is None:
            if (await runtime.db.read(sessions.find, id)).finished:
                await runtime.db.write(supervisor.record_handled, id, mail)
            return False
        logger.info("run taken up", extra={"session": id})
        await driver.left()
        await runtime.pause_children(id)
        if driver.error:
            raise driver.error
        status = driver.result().status
        logger.info("run left", extra={"session": id, "status": status})
        await self._record_leaving(driver, mail)
        return status == "waiting" and taken < (await runtime.db.read(_mail_of, id))[1]

    async def _record_leaving(self, driver: Driver, mail: list[int]) -> None:
        db, row, ended = self._runtime.db, driver.session.row, driver.session.state.run.ended
        if not self._draining.is_set() and (mail or not row.parent):
            await db.write(supervisor.record_handled, row.id, mail)
        if not (row.parent and ended):
            return
        # Such a failure, as with no clone or no key, is the machine's and not the work's.
        if ended.status == "failed" and ended.resumable:
            await db.write(obstacles.show_on_root, row.id, ended.text)
        elif ended.status == "completed" and await db.read(obstacles.has_outdated_alert, row.root):
            await db.write(alerts.resolve, row.root, "obstacle")


def has_effects(state: State) -> bool:
    """Whether another machine would have to ask what became of a call or a command."""
    calls = [call for call in state.calls.values() if call.intent and not call.result]
    unknown = {each.call for each in state.questions.values() if each.kind == "unknown-outcome"}
    jobs = [job.started for job in open_jobs(state).values()]
    return any(call.call.id not in unknown for call in calls) or any(
        job.kind == "command" and not job.service for job in jobs
    )


def _is_free_to_go(tx: Tx, id: str) -> bool:
    """Whether it is a child that needs room, and would lose nothing by going elsewhere for that."""
    if sessions.root_of(id) == id or units.is_stopping(tx, id) or units.members(tx, id) != [id]:
        return False
    return not has_effects(log.load(tx, id))


def _mail_of(tx: Tx, top: str) -> tuple[list[int], int]:
    """Returns a unit's unread mail, and how many answers the members below its top have taken."""
    members = units.members(tx, top)
    query = (
        "SELECT session FROM sessions JOIN mailbox ON session = sessions.id "
        "WHERE root = ? AND type = 'answer' AND state = 'delivered'"
    )
    answered = tx.all(query, sessions.root_of(top)) if members[1:] else []
    unread = [id for member in members for id in mailbox.pending_ids(tx, member)]
    return unread, sum(id in members[1:] for (id,) in answered)
