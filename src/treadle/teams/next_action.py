"""What a task does next. As for a session, running and resuming get the same answer."""

from collections.abc import Collection

from treadle.core.content import Value
from treadle.core.next_action import MAX_WAKEUPS
from treadle.teams.task import ACTIVE, Progress, Task

# No step's id has a space.
PLANNING = "the planner"
VERIFYING = "the verification"


class Live(Value, frozen=True):
    # The work in flight: steps by their ids, PLANNING and VERIFYING.
    busy: Collection[str] = ()
    # The session's open questions. One that an ending closed unanswered is asked again.
    questions: Collection[str] = ()


class Wake(Value, frozen=True):
    closing: bool = False


class Plan(Value, frozen=True):
    """See the planner's turn through."""


class Ask(Value, frozen=True):
    """Put a gate to the user or, with no step, the plan."""

    step: str | None = None


class Begin(Value, frozen=True):
    step: str


class Advance(Value, frozen=True):
    """Bring a step through the stage that it is at."""

    step: str


class Verify(Value, frozen=True):
    pass


class Wait(Value, frozen=True):
    # The limit that holds the task, if one does.
    limit: str | None = None


class Finish(Value, frozen=True):
    # Empty if the task is complete.
    failure: str = ""


Move = Wake | Plan | Ask | Begin | Advance | Verify | Wait | Finish


def next_action(task: Task, live: Live) -> Move:
    if task.turn and PLANNING not in live.busy:
        return Plan()
    for each in task.steps.values():
        if move := _go_on(task, each, live):
            return move
    # Nothing new starts while the planner may be replacing it, or under a verification.
    if task.turn or VERIFYING in live.busy:
        return Wait()
    if task.news or task.at("stuck"):
        return Wake() if task.wakeups < MAX_WAKEUPS else Wait("wakeups")
    if task.question not in live.questions and not all(e.approved for e in task.steps.values()):
        return Ask()
    room = len(task.at(*ACTIVE)) < task.workers
    for each in task.at("queued", "pending"):
        if each.approved and (room or each.step.gate) and not task.waits_for(each.step):
            return Ask(each.step.id) if each.step.gate else Begin(each.step.id)
    if live.busy or live.questions:
        return Wait()
    return _wind_up(task)


def _go_on(task: Task, each: Progress, live: Live) -> Move | None:
    id = each.step.id
    if id in live.busy or each.question in live.questions:
        return None
    if each.stage == "asking":
        return Ask(id)
    if each.stage == "merging" and any(o.step.id in live.busy for o in task.at("merging")):
        return None
    return Advance(id) if each.stage in ACTIVE else None


def _wind_up(task: Task) -> Move:
    if not task.steps:
        return Finish("the planner left no plan to carry out")
    undone = [each.step.id for each in task.at("failed", "pending")]
    if not undone and task.verified is None:
        return Verify()
    if not task.reported:
        return Wake(closing=True)
    if undone:
        return Finish(f"these steps failed or could not start: {', '.join(undone)}")
    assert task.verified
    return Finish("" if task.verified.passed else "the combined result did not pass")
