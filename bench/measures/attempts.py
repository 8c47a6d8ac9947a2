"""The time of four attempts of 5 s each, against that of one run that does the same.

Both are in the default mode, in a worktree, with a check that fails before the work and passes
after it. All four pass, each with other code, so the judge is asked. The clock covers the whole of
`treadle run`.
"""

import itertools
import statistics
import sys
from fractions import Fraction

from bench.contestants import treadle_run
from bench.install import BenchError
from bench.place import fresh_place
from bench.reading import warm_up
from bench.repositories import commit_all
from bench.table import Row
from treadle.testing import Request, ScriptedModel, Turn, bash, call, say

ATTEMPTS = 4
SECONDS = 5
TEST = """\
import unittest

from answer import ANSWER


class Answer(unittest.TestCase):
    def test_answer(self):
        self.assertEqual(ANSWER, 42)
"""


async def seconds_for(attempts: int) -> float:
    numbers = itertools.count(1)

    def reply(request: Request) -> Turn:
        if request.step:
            return say("Correct the answer")
        if "choose" in request.tools:
            return call("choose", attempt=1, reasons="It is the plainest.")
        mend = f"sleep {SECONDS}; echo 'ANSWER = 42  # {next(numbers)}' > answer.py"
        return bash(place.if_confined(mend))

    with fresh_place() as place, ScriptedModel() as model:
        model.respond(reply)
        (place.work / "answer.py").write_text("ANSWER = 0\n")
        (place.work / "test_answer.py").write_text(TEST)
        (place.work / ".gitignore").write_text("__pycache__/\n")
        git = commit_all(place.work)
        flags = ["--session", "s", "--worktree", "--until", f"{sys.executable} -m unittest"]
        flags += ["--attempts", str(attempts)] if attempts > 1 else []
        seconds = (await place.run(treadle_run(model.url, *flags))).seconds
        if next(numbers) != attempts + 1 or "42" not in git.text("show", "treadle/s:answer.py"):
            raise BenchError("an attempt did not run, or the session's branch lacks the work")
    return seconds


async def measure(quick: bool) -> list[Row]:
    await warm_up(treadle_run)
    if not quick:
        # The features that only attempts use have their bytecode written.
        await seconds_for(ATTEMPTS)
    trials = [(await seconds_for(1), await seconds_for(ATTEMPTS)) for _ in range(1 if quick else 3)]
    one, several = map(statistics.median, zip(*trials, strict=True))
    name = f"{ATTEMPTS} attempts of {SECONDS} s, with a check and a judge, median of {len(trials)}"
    return [Row(name, "s", several, ("one run", one), Fraction(13, 10))]
