"""The workload of the measures of a team: independent steps, each a sandboxed command of 5 s."""

from collections.abc import Callable

from bench.place import Place
from treadle.testing import Request, Turn, bash, call, say

SECONDS = 5


def team_script(place: Place, count: int) -> Callable[[Request], Turn]:
    """Plays the planner, the workers and the reviewers. Step `sN` makes `fileN`."""
    steps = [{"id": f"s{n}", "task": f"file{n}", "check": f"test -e file{n}"} for n in range(count)]

    def reply(request: Request) -> Turn:
        if request.step:
            return say("Done.")
        if "plan" in request.tools:
            return call("plan", steps=steps)
        if "verdict" in request.tools:
            return call("verdict", passed=True)
        return bash(place.if_confined(f"sleep {SECONDS}; touch {request.first.split()[0]}"))

    return reply
