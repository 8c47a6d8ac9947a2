"""Puts the loops right after the clock was ahead, and has gone back.

A time that has had its firing never has another, since the time is the firing's key.
"""

import math
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from treadle.core.errors import TreadleError
from treadle.loops import queue, schedule, tables
from treadle.loops.definition import loop_in
from treadle.loops.schedule import Cron, Every
from treadle.loops.tables import LoopRow
from treadle.store.database import Tx

# A step back of less than this is waited out.
JUMP_SECONDS = 60.0


def follow_clock(tx: Tx, now: float) -> None:
    """One transaction. It changes nothing unless a stored time is one that cannot have come."""
    for firing in tables.select_firings(tx, "WHERE at > ?", now + JUMP_SECONDS):
        # The latest firing is found by this time.
        tables.update_firing(tx, firing.id, at=now - 1, ended=firing.ended and now - 1)
    for row in tables.select_loops(tx):
        if row.rests_until > (rested := now + queue.rest_after(row.failures)) + JUMP_SECONDS:
            tables.update_loop(tx, row.name, rests_until=rested)
        with suppress(TreadleError):
            _reschedule(tx, row, now)


def _reschedule(tx: Tx, row: LoopRow, now: float) -> None:
    trigger = (loop := loop_in(row)).trigger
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
