import time

import pytest

from tests.loops.conftest import firing, outcomes_become
from treadle.loops import queue, scheduler, tables
from treadle.loops.schedule import Cron, Every

DAY = 86_400


@pytest.mark.parametrize("trigger", [Every(60), Cron("* * * * *")], ids=["every", "cron"])
async def test_a_loop_goes_on_after_a_jump_ahead_and_back_and_repeats_no_time(
    runtime, add, trigger
):
    await add(trigger=trigger)
    now = (await runtime.db.read(tables.find_loop, "watch")).due - 1

    def tick(tx, at):
        scheduler.follow_clock(tx, at)
        if fired := queue.fire_due(tx, "watch", at):
            queue.end_firing(tx, fired.id, "quiet", "", at)
            return float(fired.key.partition(":")[2]) - now
        return None

    fired = [await runtime.db.write(tick, now + at) for at in (DAY, 0, 2, 62, 122)]
    assert fired == [1, None, None, 61, 121]
    assert (await runtime.db.read(tables.latest_firings, "watch", 1))[0].at == now + 122


async def test_a_loop_that_was_added_while_the_clock_was_ahead_fires(runtime, add):
    ahead = time.time() + DAY
    await add(trigger=Every(1, ahead), when="false")
    await runtime.db.write(lambda tx: tables.update_loop(tx, "watch", edited=ahead))
    times = iter([time.time()] * 3)
    later = time.time() + 5
    async with firing(runtime, lambda: next(times, later)):
        await outcomes_become(runtime, "quiet")
