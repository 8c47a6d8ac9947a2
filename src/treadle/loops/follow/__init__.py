"""The loop that follows a session's pull request, and gives the session what is new there."""

from typing import NamedTuple

from treadle.core.text import counted
from treadle.loops.definition import Loop

# Unless the user chooses others.
MAX_ROUNDS = 10
MAX_COST_USD = 10.0


class Allowance(NamedTuple):
    """What a loop may use from the time at which the user last asked to follow."""

    since: float
    max_rounds: int
    max_cost: float

    @classmethod
    def of(cls, loop: Loop) -> "Allowance":
        since, rounds, cost = (loop.labels[name] for name in cls._fields)
        return cls(float(since), int(rounds), float(cost))

    @property
    def labels(self) -> dict[str, str]:
        return {name: repr(value) for name, value in self._asdict().items()}

    def __str__(self) -> str:
        return f"{counted(self.max_rounds, 'round')} or ${self.max_cost:g}"
