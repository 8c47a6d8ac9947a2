"""How a firing gets on record, and when its turn comes. Each function is one transaction."""

import os

from msgspec.structs import replace

from treadle.core.errors import TreadleError
from treadle.core.history import shortened
from treadle.loops import schedule
from treadle.loops.definition import Loop, loop_in, times_of
from treadle.store import firings, loops
from treadle.store.database import Tx
from treadle.store.firings import FIRST_REST_SECONDS, Cause, Firing

MAX_DATA_CHARS = 32_000
MAX_QUEUED = 100


def new_firing(loop: str, cause: Cause, key: str, now: float, data: str = "") -> Firing:
    data = shortened(data, MAX_DATA_CHARS).replace("\0", "\ufffd")
    return Firing(os.urandom(16).hex(), loop, f"{cause}:{key}", cause, now, data=data)


def arrive(tx: Tx, loop: Loop, firing: Firing) -> Firing | None:
    """Records a firing as queued or as skipped. None means that it is on record already."""
    if reason := _obstacle(tx, loop, firing):
        firing = replace(firing, outcome="skipped", text=reason, ended=firing.at, data="")
    return firing if firings.add(tx, firing) else None


def _obstacle(tx: Tx, loop: Loop, firing: Firing) -> str:
    if loops.find(tx, loop.name).paused:
        return "the loop is paused"
    ahead = firings.open_of(tx, loop.name)
    if ahead and not loop.queues:
        return "an earlier firing has not finished"
    # Two ticks of a clock say no more than one.
    room = 1 if firing.cause == "schedule" else MAX_QUEUED
    return "the queue is full" if sum(each.outcome == "queued" for each in ahead) >= room else ""


def fire_due(tx: Tx, name: str, now: float) -> Firing | None:
    """Records the firing that a timed loop owes, if it owes one, and moves its due time on."""
    row = loops.get(tx, name)
    if row is None or row.paused or row.due is None or max(row.due, row.rests_until) > now:
        return None
    firing = new_firing(name, "schedule", repr(row.due), now)
    try:
        loop = loop_in(row)
        timed = times_of(loop)
        due = schedule.catch_up(timed, row.due, now) if timed else schedule.Due(0, None)
    except TreadleError as error:
        loops.update(tx, name, due=now + FIRST_REST_SECONDS)
        record_failure(tx, firing, str(error))
        return None
    loops.update(tx, name, due=due.next)
    return arrive(tx, loop, replace(firing, missed=due.missed))


def record_failure(tx: Tx, firing: Firing, reason: str) -> None:
    """For a firing that could not even be queued."""
    if firings.add(tx, firing):
        firings.end(tx, firing.id, "failed", reason, firing.at)


def ready(tx: Tx, now: float) -> list[Firing]:
    """For each loop, the firing that is next to be seen to its run, unless a runner is at it."""
    names = dict.fromkeys(each.loop for each in firings.unstarted(tx))
    return [firing for name in names if (firing := _next_of(tx, name, now))]


def _next_of(tx: Tx, name: str, now: float) -> Firing | None:
    row, waiting = loops.get(tx, name), firings.open_of(tx, name)
    if row is None or not waiting:
        return None
    if begun := next((each for each in waiting if each.outcome != "queued"), None):
        return begun if begun.outcome == "checking" and not tx.alive(begun.holder) else None
    return None if row.paused or row.rests_until > now else waiting[0]


def take_next(tx: Tx, name: str, holder: str, home: str, now: float) -> Firing | None:
    if (firing := _next_of(tx, name, now)) is None:
        return None
    firings.update(tx, firing.id, outcome="checking", holder=holder, home=firing.home or home)
    return firings.get(tx, firing.id)
