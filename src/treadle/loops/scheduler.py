"""The daemon's part in loops: firing them on time, and watching for their events."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from treadle.core.errors import StoreError, TreadleError
from treadle.loops import queue, schedule, tables, triggers
from treadle.loops.definition import FileWatch, Loop, decode_loop
from treadle.loops.firing import after_skip, start_firing_run
from treadle.loops.schedule import Cron, Every
from treadle.loops.tables import LoopRow
from treadle.runtime.cost_caps import CAPS
from treadle.runtime.questions import RETRY
from treadle.runtime.runtime import Runtime
from treadle.sessions.caller import CallerResources
from treadle.sessions.validation import working_directory
from treadle.store import questions, spend
from treadle.store.database import Tx

# Timers stand still while a machine sleeps, and a runner that dies commits nothing.
LONGEST_SLEEP_SECONDS = 20.0
# A busy store is looked at no more often than this.
SHORTEST_SLEEP_SECONDS = 0.05
RETRY_SECONDS = 5.0
# A jump back of less than this is waited out.
JUMP_SECONDS = 60.0

log = logging.getLogger("treadle.loops")


async def keep_firing(runtime: Runtime, clock: Callable[[], float] = time.time) -> None:
    """Fires loops until it is cancelled. Whatever it has begun by then, the next call picks up."""
    async with asyncio.TaskGroup() as tasks:
        await Scheduler(runtime, clock, tasks).run()


class Scheduler:
    def __init__(
        self, runtime: Runtime, clock: Callable[[], float], tasks: asyncio.TaskGroup
    ) -> None:
        self._runtime, self._db, self._clock, self._tasks = runtime, runtime.db, clock, tasks
        self._edits: dict[str, float] = {}
        self._watchers: dict[Hashable, asyncio.Task[None]] = {}
        self._day = ""
        # What the clock last showed. It may have gone back while no daemon ran.
        self._latest = math.inf

    async def run(self) -> None:
        while True:
            # It listens before we look, so a change during the look is not missed.
            changed = self._tasks.create_task(self._runtime.store_changed.wait())
            await asyncio.sleep(0)
            wake = None
            began = self._clock()
            for chore in (self._fire, self._update_watchers, self._begin_day):
                await _logged(chore())
            with suppress(StoreError):
                wake = await self._db.read(tables.next_change, began)
            await asyncio.sleep(SHORTEST_SLEEP_SECONDS)
            left = LONGEST_SLEEP_SECONDS if wake is None else wake - self._clock()
            await asyncio.wait([changed], timeout=min(left, LONGEST_SLEEP_SECONDS))
            changed.cancel()

    async def _fire(self) -> None:
        if self._runtime.is_outdated():
            return
        db, now = self._db, self._clock()
        if now < self._latest - JUMP_SECONDS:
            await db.write(follow_clock, now)
            self._latest = now
        self._latest = max(self._latest, now)
        due = await db.read(tables.due_loops, now)
        await asyncio.gather(*(_logged(self._fire_due(name, now)) for name in due))
        for waiting in await db.read(queue.ready, now):
            self._tasks.create_task(_logged(self._start_next_run(waiting.loop, now)))

    async def _fire_due(self, name: str, now: float) -> None:
        firing = await self._db.write(queue.fire_due, name, now)
        if firing and firing.outcome == "skipped":
            caller = CallerResources(detached=True)
            self._tasks.create_task(_logged(after_skip(self._runtime, firing, caller)))

    async def _start_next_run(self, name: str, now: float) -> None:
        db, home = self._db, self._runtime.job_client.home
        if not (firing := await db.write(queue.take_next, name, db.holder, home, now)):
            return
        log.info("the loop %s fires (%s)", firing.loop, firing.cause)
        try:
            while True:
                # While this runner lives, no other takes the firing.
                with suppress(StoreError):
                    await start_firing_run(self._runtime, firing, CallerResources(detached=True))
                    return
                await asyncio.sleep(RETRY_SECONDS)
        except asyncio.CancelledError:
            with suppress(StoreError):
                await db.write(lambda tx: tables.update_firing(tx, firing.id, holder=None))
            raise

    async def _update_watchers(self) -> None:
        rows = await self._db.read(tables.select_loops, "WHERE listens = 1 AND paused = 0")
        if (edits := {row.name: row.edited for row in rows}) == self._edits:
            return
        self._edits = edits
        wanted: dict[Hashable, list[Loop]] = {}
        watching = []
        for row in rows:
            try:
                working_directory((loop := decode_loop(row)).cwd)
            except TreadleError as error:
                await self._record_watch_failure([row.name], error)
                continue
            if isinstance(loop.trigger, FileWatch):
                watching.append(loop)
            else:
                wanted[row.definition] = [loop]
        if watching:
            wanted[repr(watching)] = watching
        for key in self._watchers.keys() - wanted.keys():
            self._watchers.pop(key).cancel()
        for key in wanted.keys() - self._watchers.keys():
            self._watchers[key] = self._tasks.create_task(_logged(self._keep_watching(wanted[key])))

    async def _keep_watching(self, loops: list[Loop]) -> None:
        while True:
            try:
                if isinstance(loops[0].trigger, FileWatch):
                    await triggers.watch_files(self._runtime, loops)
                else:
                    await triggers.watch_server(self._runtime, loops[0])
            except Exception as error:
                await self._record_watch_failure([loop.name for loop in loops], error)
            await asyncio.sleep(queue.FIRST_REST_SECONDS)

    async def _record_watch_failure(self, names: list[str], error: Exception) -> None:
        now, reason = self._clock(), f"cannot listen for the loop's events: {error}"
        for name in names:
            firing = queue.new_firing(name, "listening", repr(now), now)
            await self._db.write(queue.record_failure, firing, reason)

    async def _begin_day(self) -> None:
        if (today := spend.today()) != self._day:
            await self._db.write(retry_at_caps, today)
            self._day = today


def retry_at_caps(tx: Tx, today: str) -> None:
    """Has the runs that were parked at a daily cap on an earlier day try again."""
    for asked in questions.all_open(tx):
        day = time.strftime("%Y-%m-%d", time.localtime(asked.at))
        if asked.question.limit in CAPS and day < today:
            questions.answer(tx, asked, RETRY)


async def _logged(work: Awaitable[object]) -> None:
    """Awaits the work and logs its fault, so that one loop or chore stops no other."""
    try:
        await work
    except TreadleError as error:
        log.warning("%s", error)
    except Exception:
        log.exception("a loop's scheduler failed")


def follow_clock(tx: Tx, now: float) -> None:
    """Puts the loops right after the clock was ahead, and has gone back.

    It changes nothing unless a stored time is one that cannot have come. A time that has had its
    firing never has another, since the time is the firing's key.
    """
    for firing in tables.select_firings(tx, "WHERE at > ?", now + JUMP_SECONDS):
        # The latest firing is found by this time.
        tables.update_firing(tx, firing.id, at=now - 1, ended=firing.ended and now - 1)
    for row in tables.select_loops(tx):
        if row.rests_until > (rested := now + queue.rest_after(row.failures)) + JUMP_SECONDS:
            tables.update_loop(tx, row.name, rests_until=rested)
        with suppress(TreadleError):
            _reschedule(tx, row, now)


def _reschedule(tx: Tx, row: LoopRow, now: float) -> None:
    trigger = (loop := decode_loop(row)).trigger
    if not isinstance(trigger, Every | Cron) or row.due is None:
        return
    was_added_ahead = row.edited > now + JUMP_SECONDS
    if isinstance(trigger, Every) and was_added_ahead and trigger.start > now:
        back = math.ceil((trigger.start - now) / trigger.seconds) * trigger.seconds
        trigger = replace(trigger, start=trigger.start - back)
        definition = msgspec.json.encode(replace(loop, trigger=trigger))
        tables.update_loop(tx, row.name, definition=definition, edited=now)
    if row.due > (schedule.following(trigger, now + JUMP_SECONDS) or math.inf):
        tables.update_loop(tx, row.name, due=schedule.following(trigger, now))
