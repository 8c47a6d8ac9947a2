"""A team's time for 12 independent steps of 5 s on 4 workers, against the ideal of 15 s.

Each step is checked, reviewed and merged. The clock covers the whole of `treadle team run`.
"""

import math
import time
from dataclasses import replace

from bench.contestants import treadle_run
from bench.install import BenchError
from bench.place import Command, fresh_place
from bench.reading import warm_up
from bench.table import Row
from treadle.testing import Request, ScriptedModel, Turn, bash, call, say
from treadle.workspace.git import open_checkout

WORKERS = 4
SECONDS = 5


async def measure(quick: bool) -> list[Row]:
    count = WORKERS if quick else 12
    steps = [{"id": f"s{n}", "task": f"file{n}", "check": f"test -e file{n}"} for n in range(count)]

    def reply(request: Request) -> Turn:
        if request.step:
            return say("Done.")
        if "plan" in request.tools:
            return call("plan", steps=steps)
        if "verdict" in request.tools:
            return call("verdict", passed=True)
        return bash(f"sleep {SECONDS}; touch {request.first.split()[0]}")

    await warm_up(treadle_run)
    with fresh_place() as place, ScriptedModel() as model:
        model.respond(reply)
        await place.run(Command(["git", "init", "--quiet"]))
        git = open_checkout(place.work)
        git.run("commit", "--allow-empty", "--message", "Begin")
        alone = treadle_run(model.url, "--session", "s", "--workers", str(WORKERS))
        began = time.monotonic()
        await place.run(replace(alone, words=[alone.words[0], "team", *alone.words[1:]]))
        seconds = time.monotonic() - began
        if len(git.fields("ls-tree", "-z", "treadle/s")) != count:
            raise BenchError("the task's branch lacks some of the steps")
    ideal = math.ceil(count / WORKERS) * SECONDS
    name = f"{count} steps of {SECONDS} s on {WORKERS} workers"
    return [
        Row(name, "s", seconds),
        Row(f"{name}, over the ideal {ideal} s", "x", seconds / ideal, under=1.3),
    ]
