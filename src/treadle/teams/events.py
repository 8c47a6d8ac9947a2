"""A task's own events. Each is stored as a `Noted`, so a field is never removed or renamed."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from treadle.core.events import Closing, Noted
from treadle.teams.plans import Step

TOPIC = "team"
Decision = Literal["retry", "skip", "fail"]


class Fact(Struct, frozen=True, tag_field="fact", tag=str.lower):
    def noted(self, text: str = "") -> Noted:
        return Noted(TOPIC, msgspec.to_builtins(self), text)


class Woken(Fact, frozen=True):
    """The planner's turn begins. It hears all the news and all the trouble so far."""

    briefing: str
    closing: bool = False
    # The user has said more, so no earlier verdict on the goal stands.
    rejudge: bool = False


class Planned(Fact, frozen=True):
    """The whole plan, with the steps that have started."""

    steps: tuple[Step, ...]


class Decided(Fact, frozen=True):
    step: str
    action: Decision
    feedback: str = ""
    # With "retry", the step's check from now on.
    check: str | None = None


class Rested(Fact, frozen=True):
    """The planner's turn is over. What it planned and decided commits just before this."""

    said: str


class Asked(Fact, frozen=True):
    """A question about a gate, about a step's check or, with no step, about the plan."""

    question: str
    step: str | None = None


class Unasked(Fact, frozen=True):
    """What would have been `Asked` is denied, since the run never asks."""

    step: str | None = None


class Began(Fact, frozen=True):
    step: str


class Worked(Fact, frozen=True):
    step: str
    summary: str
    commit: str
    files: tuple[str, ...]
    # Where the work left the task's branch, which git cannot tell after a fast-forward.
    base: str = ""


class Passed(Fact, frozen=True):
    """The step is through its check, its review or its merge, whichever it was at."""

    step: str


class Rejected(Fact, frozen=True):
    step: str
    feedback: str
    # No worker could mend it, so it goes to the planner at once.
    final: bool = False


class Conflicted(Fact, frozen=True):
    step: str
    feedback: str
    # The merge, with git's markers in it, that the worker's branch is now at.
    commit: str


class Verified(Fact, frozen=True):
    """How the combined result did."""

    passed: bool
    text: str
    # The tree of the task's branch.
    tree: str = ""


Stored = (
    Woken
    | Planned
    | Decided
    | Rested
    | Asked
    | Unasked
    | Began
    | Worked
    | Passed
    | Rejected
    | Conflicted
    | Verified
)


def fact_in(value: Any) -> Fact:
    fact: Fact = msgspec.convert(value, Stored)
    return fact


def halt(text: str) -> Closing:
    """As after a provider's failure: the seats keep their work, and `resume` goes on."""
    return Closing("failed", text, resumable=True, spare_jobs=True)
