"""A team's time for 12 independent steps of 5 s on 4 workers, against the ideal of 15 s.

Each step is checked, reviewed and merged. The clock covers the whole of `treadle team run`.
"""

import math

from bench.contestants import treadle, treadle_run
from bench.install import BenchError
from bench.place import fresh_place
from bench.reading import warm_up
from bench.repositories import commit_all
from bench.table import Row
from bench.teamwork import SECONDS, team_script
from treadle.testing import ScriptedModel

WORKERS = 4


async def measure(quick: bool) -> list[Row]:
    count = WORKERS if quick else 12
    await warm_up(treadle_run)
    with fresh_place() as place, ScriptedModel() as model:
        model.respond(team_script(place, count))
        git = commit_all(place.work)
        alone = treadle_run(model.url, "--session", "s", "--workers", str(WORKERS))
        seconds = (await place.run(treadle("team", *alone.words[1:]))).seconds
        if len(git.fields("ls-tree", "-z", "treadle/s")) != count:
            raise BenchError("the task's branch lacks some of the steps")
    ideal = math.ceil(count / WORKERS) * SECONDS
    name = f"{count} steps of {SECONDS} s on {WORKERS} workers"
    return [
        Row(name, "s", seconds),
        Row(f"{name}, over the ideal {ideal} s", "x", seconds / ideal, under=1.3),
    ]
