"""A task's own events. Logs store them, so no tag or field is ever removed or renamed."""

from typing import Literal, cast

from msgspec import Struct

from treadle.core.events import Closing, Noted
from treadle.core.keys import Note
from treadle.teams.plans import PlanStep

Decision = Literal["retry", "skip", "fail"]


class TaskEvent(Struct, frozen=True, tag_field="fact"):
    def noted(self, text: str = "") -> Noted:
        """Returns the record for the task's log. Front ends show `text`."""
        return TASK_EVENT.event(cast(AnyTaskEvent, self), text)


class PlannerWoken(TaskEvent, frozen=True, tag="woken"):
    """The planner's turn begins. It hears all the news and all the trouble so far."""

    briefing: str
    closing: bool = False
    # The user has said more, so no earlier verdict on the goal stands.
    rejudge: bool = False


class Planned(TaskEvent, frozen=True, tag="planned"):
    """The planner has set the whole plan, which includes the plan steps that have started."""

    steps: tuple[PlanStep, ...]


class Decided(TaskEvent, frozen=True, tag="decided"):
    step: str
    action: Decision
    feedback: str = ""
    # With "retry", the step's check from now on.
    check: str | None = None
    by_user: bool = False


class PlannerFinished(TaskEvent, frozen=True, tag="rested"):
    """The planner's turn is over. What it planned and decided commits just before this."""

    said: str


class QuestionAsked(TaskEvent, frozen=True, tag="asked"):
    """The user is asked about a gate, a plan step's check or, with no `step`, the plan."""

    question: str
    step: str | None = None


class QuestionDenied(TaskEvent, frozen=True, tag="unasked"):
    """What the user would have been asked is denied, since the run never asks."""

    step: str | None = None


class StepBegan(TaskEvent, frozen=True, tag="began"):
    step: str


class WorkSubmitted(TaskEvent, frozen=True, tag="worked"):
    step: str
    summary: str
    commit: str
    files: tuple[str, ...]
    # Where the work left the task's branch, which git cannot tell after a fast-forward.
    base: str = ""


class StagePassed(TaskEvent, frozen=True, tag="passed"):
    """The plan step is through its check, its review or its merge, whichever it was at."""

    step: str


class StepRejected(TaskEvent, frozen=True, tag="rejected"):
    step: str
    feedback: str
    # No worker could mend it, so it goes to the planner at once.
    final: bool = False


class MergeConflicted(TaskEvent, frozen=True, tag="conflicted"):
    step: str
    feedback: str
    # The merge, with git's markers in it, that the worker's branch is now at.
    commit: str


class Verified(TaskEvent, frozen=True, tag="verified"):
    """The combined result has been held to the task's terms."""

    passed: bool
    text: str
    # The tree of the task's branch.
    tree: str = ""


AnyTaskEvent = (
    PlannerWoken
    | Planned
    | Decided
    | PlannerFinished
    | QuestionAsked
    | QuestionDenied
    | StepBegan
    | WorkSubmitted
    | StagePassed
    | StepRejected
    | MergeConflicted
    | Verified
)
# Unlike other notes, it is read by folding every value that it has had.
TASK_EVENT = Note[AnyTaskEvent]("team")


def decision_in(note: Noted) -> Decided | None:
    event = TASK_EVENT.decode(note.value) if note.topic == TASK_EVENT.name else None
    return event if isinstance(event, Decided) else None


def halt(text: str) -> Closing:
    """Returns a failure after which the seats keep their work, and `resume` goes on."""
    return Closing("failed", text, resumable=True, spare_jobs=True)
