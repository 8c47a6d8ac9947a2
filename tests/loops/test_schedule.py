from datetime import datetime
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle import UsageError
from treadle.loops import queue, schedule, tables
from treadle.loops.definition import Loop, to_row
from treadle.loops.schedule import Cron, Every

ZONE = "America/New_York"


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("cron", "after", "wanted"),
    [
        ("30 1 * * *", "2026-11-01T00:00-04:00", ["11-01T01:30:00-04", "11-02T01:30:00-05"]),
        ("30 1 * * *", "2026-11-01T01:10-05:00", ["11-02T01:30:00-05"]),
        ("30 2 * * *", "2026-03-08T00:00-05:00", ["03-08T03:00:00-04", "03-09T02:30:00-04"]),
        ("0,30 2 * * *", "2026-03-08T00:00-05:00", ["03-08T03:00:00-04", "03-09T02:00:00-04"]),
        ("@hourly", "2026-11-01T00:30-04:00", ["11-01T01:00:00-04", "11-01T01:00:00-05"]),
    ],
)
def test_a_change_of_the_clocks_neither_skips_nor_doubles(cron, after, wanted):
    trigger = Cron(cron, ZONE)
    times = islice(schedule.times(trigger, at(after)), len(wanted))
    assert [schedule.iso(each, trigger) for each in times] == [f"2026-{w}:00" for w in wanted]


@pytest.mark.parametrize("start", ["2026-03-01T00:00-05:00", "2026-10-15T00:00-04:00"])
async def test_a_month_with_downtime_accounts_for_every_time(runtime, start):
    triggers = {"one": Cron("30 1 * * *", ZONE), "two": Cron("30 2 * * *", ZONE)}
    triggers["day"] = Every(86_400, at(start) - 43_200)

    def month(tx):
        for name, trigger in triggers.items():
            tables.add_loop(
                tx, to_row(Loop(name=name, prompt="p", cwd=".", trigger=trigger), at(start))
            )
        for step in range(30 * 48):
            now = at(start) + step * 1800
            for name in () if 23 * 48 <= step < 25 * 48 + 30 else tables.due_loops(tx, now):
                queue.end_firing(tx, queue.fire_due(tx, name, now).id, "completed", "", now)
        return [sorted(f.missed for f in tables.latest_firings(tx, name, 99)) for name in triggers]

    # The three times of the downtime make one firing, which records the two others.
    assert await runtime.db.write(month) == [[0] * 27 + [2]] * 3


@given(st.integers(1, 10**6), st.integers(1, 1000), st.floats(0, 50))
def test_catching_up_keeps_an_interval_in_step(seconds, step, late):
    trigger = Every(seconds, 1.8e9)
    due = trigger.start + step * seconds
    now = due + int(late * seconds)
    missed, upcoming = schedule.catch_up(trigger, due, now)
    assert upcoming == due + (missed + 1) * seconds and upcoming - seconds <= now < upcoming


@pytest.mark.parametrize(
    "bad", [Cron("* * *"), Cron("0 0 30 2 *"), Cron("@daily", "../x"), Every(0)]
)
def test_a_schedule_that_cannot_fire_is_refused(bad):
    with pytest.raises(UsageError):
        schedule.check(bad)
