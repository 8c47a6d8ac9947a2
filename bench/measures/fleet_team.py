"""A team's time for 24 independent steps of 5 s on a fleet, against the ideal of 15 s.

Four workers have room for two sessions each, and the team has eight seats. All else is the default,
so each step is sandboxed, checked, reviewed and merged. The workers are up, with no clone yet.
The clock runs from the commit that submits the task to the one that ends it, after its last push.
What a step writes is the whole task's, divided by the steps.

`python -m bench.measures.fleet_team` also prints where the time goes.
"""

import asyncio
import itertools
import math
import statistics
import sys
from collections import defaultdict

import pytest

from bench import table
from bench.fleets import Total, fresh_fleet
from bench.install import BenchError
from bench.table import Row
from bench.teamwork import SECONDS, team_script
from tests.fleet.rig import git
from treadle.clones import SNAPSHOT
from treadle.core import events as ev
from treadle.store import sessions
from treadle.store.database import Tx
from treadle.store.events import select_events
from treadle.teams import events, members

CAPACITY = 2
TARGET = 1.4
PATIENCE_SECONDS = 300
TASK = "s"
# A step's moments in its task's log, in their order.
STAGES = ("begun", "handed in", "checked", "reviewed", "merged")

Moments = dict[str, float]


async def measure(quick: bool, *, in_detail: bool = False) -> list[Row]:
    workers, count = (1, CAPACITY) if quick else (4, 24)
    try:
        task, steps, used = await _run(workers, count)
    except pytest.skip.Exception as missing:
        print(f"A team on the fleet is not measured: it {missing}.", file=sys.stderr)
        return []
    seconds = task["ended"] - task["submitted"]
    ideal = math.ceil(count / (workers * CAPACITY)) * SECONDS
    name = f"{count} steps of {SECONDS} s on a fleet of {workers} x {CAPACITY}"
    rows = [
        Row(name, "s", seconds),
        Row(f"{name}, over the ideal {ideal} s", "x", seconds / ideal, under=TARGET),
        *(Row(f"A fleet team's step: {what}", unit, total / count) for what, unit, total in used),
    ]
    return rows + (_spans("Task", [task]) + _spans("Mean step", steps) if in_detail else [])


async def _run(workers: int, count: int) -> tuple[Moments, list[Moments], list[Total]]:
    with fresh_fleet() as rig, rig.workers(workers, CAPACITY) as written:
        fleet, model = rig.fleet, rig.model
        model.respond(team_script(rig.place, count))
        flags = ["-m", model.name, "--base-url", model.url, "--workers", str(workers * CAPACITY)]
        submitted = fleet.cli("team", "run", "--fleet", "--session", TASK, *flags, "go")
        if submitted.code:
            raise BenchError(f"the task was not submitted: {submitted.err}")
        async with fleet.runtime() as runtime, asyncio.timeout(PATIENCE_SECONDS):
            while not (row := await runtime.db.read(sessions.find, TASK)).finished:
                await asyncio.sleep(0.5)
            if row.status != "completed":
                raise BenchError(f"the task has {row.status}: {row.text}")
            task, times = await runtime.db.read(_moments)
            pushed = ("snapshots pushed", "", await runtime.db.read(_snapshots))
        if git(fleet.remote, "ls-tree", "--name-only", f"treadle/{TASK}").count("file") != count:
            raise BenchError("the task's branch lacks some of the steps")
    return task, times, [pushed, *written]


def _snapshots(tx: Tx) -> int:
    notes = (select_events(tx, row.id, (), [SNAPSHOT.name]) for row in sessions.tree(tx, TASK))
    return sum(map(len, notes))


def _moments(tx: Tx) -> tuple[Moments, list[Moments]]:
    """Reads from the logs when the task, and each of its steps, came to each point."""
    records = select_events(tx, TASK, ("run_started", "run_ended"), [events.TASK_EVENT.name])
    times = defaultdict[str, list[float]](list)
    for record in records:
        if isinstance(note := record.event, ev.Noted):
            match events.TASK_EVENT.decode(note.value):
                case events.StepBegan(id) | events.WorkSubmitted(id) | events.StagePassed(id):
                    times[id].append(record.at)
    steps = [_step(tx, id, dict(zip(STAGES, at, strict=True))) for id, at in times.items()]
    task = {
        "submitted": records[0].at,
        "first step begun": min(step["begun"] for step in steps),
        "last step merged": max(step["merged"] for step in steps),
        "ended": records[-1].at,
    }
    return task, steps


def _step(tx: Tx, id: str, task: Moments) -> Moments:
    worker = _seat(tx, "worker", members.worker_of(id))
    reviewer = _seat(tx, "reviewer", members.reviewer_of(id, 1))
    begun, handed_in, checked, *rest = task.items()
    return dict([begun, *worker.items(), handed_in, checked, *reviewer.items(), *rest])


def _seat(tx: Tx, role: str, seat: str) -> Moments:
    """The model answers at once, so a reply's time is that of its request."""
    kinds = ("run_started", "settings_changed", "reply", "run_ended")
    records = select_events(tx, members.session_of(TASK, seat), kinds, ())
    replies = [each.at for each in records if isinstance(each.event, ev.Reply)]
    arrivals = [each.at for each in records if isinstance(each.event, ev.SettingsChanged)]
    return {
        f"{role} queued": records[0].at,
        f"{role} has its files": min(arrivals, default=records[0].at),
        f"{role}'s first request": replies[0],
        f"{role}'s last request": replies[-1],
        f"{role} ended": records[-1].at,
    }


def _spans(whose: str, each: list[Moments]) -> list[Row]:
    return [
        Row(f"{whose}: {a} to {b}", "s", statistics.fmean(at[b] - at[a] for at in each))
        for a, b in itertools.pairwise(each[0])
    ]


if __name__ == "__main__":
    print(table.markdown(asyncio.run(measure("--quick" in sys.argv, in_detail=True))))
