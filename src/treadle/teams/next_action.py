"""What a task does next. As for a session, running and resuming get the same answer."""

from collections.abc import Collection

from treadle.core.content import Value
from treadle.core.next_action import MAX_WAKEUPS
from treadle.goals.stalls import STALL_ROUNDS
from treadle.teams.task import ACTIVE, NEVER_ASKS, Progress, Task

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
    if len(task.failed_rounds) >= STALL_ROUNDS:
        return Finish(
            f"the task stalled: {STALL_ROUNDS} rounds failed with no change in the files.\n"
            f"{task.failed_rounds[-1].text}"
        )
    if task.news or task.at("stuck"):
        return _wake(task, live)
    if task.question not in live.questions and not all(e.approved for e in task.steps.values()):
        return Ask()
    room = len(task.at(*ACTIVE)) < task.workers
    for each in task.at("queued", "pending"):
        if each.approved and (room or each.step.gate) and not task.waits_for(each.step):
            return Ask(each.step.id) if each.step.gate else Begin(each.step.id)
    if live.busy or live.questions:
        return Wait()
    return _wind_up(task)


def _wake(task: Task, live: Live) -> Move:
    if task.wakeups < MAX_WAKEUPS:
        return Wake()
    if not task.never_ask:
        return Wait("wakeups")
    reason = f"the planner has had {MAX_WAKEUPS} turns. Another {NEVER_ASKS}"
    return Wait() if live.busy else Finish(reason)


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
    if task.plan_denied:
        return Finish(f"the plan {NEVER_ASKS}")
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
