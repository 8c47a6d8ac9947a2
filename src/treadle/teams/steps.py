"""One step of a task, for every front end: its verdicts, and retrying or skipping it."""

from typing import Literal

from msgspec.structs import asdict, replace

from treadle.core import events as ev
from treadle.core.content import Value
from treadle.core.errors import NotFound, Settled, UsageError
from treadle.core.mail import Say
from treadle.goals.checks import CHECK
from treadle.goals.judge import VERDICT
from treadle.runtime.runtime import Runtime
from treadle.sessions import steer
from treadle.sessions.validation import check_text
from treadle.store import log, mailbox
from treadle.store.database import Tx
from treadle.store.events import select_events
from treadle.teams import events, members, operations
from treadle.teams.executor import NOT_ACCEPTED, check_name
from treadle.teams.operations import PlanStepInfo
from treadle.teams.task import ACTIVE, PlanStepProgress, Task, fold, load


class StepVerdict(Value, frozen=True):
    """What one stage said of an attempt, or what was then decided."""

    stage: Literal["work", "check", "review", "merge", "planner", "user"]
    # "passed", "failed" or "conflict", and for a decision "retry", "skip" or "fail".
    outcome: str
    # The worker's summary, the check's output, the reviewer's findings, or a reason.
    text: str = ""
    # Of a check: the command, and how it ended.
    command: str = ""
    ending: str = ""
    # The seat that gave it.
    session: str | None = None


class StepDetails(PlanStepInfo, frozen=True, kw_only=True):
    # Each attempt's verdicts, oldest first.
    verdicts: list[list[StepVerdict]]


async def describe_step(runtime: Runtime, session: str, step: str) -> StepDetails:
    """Describes a step with the verdicts of all its attempts."""

    def read(tx: Tx) -> StepDetails:
        row = operations.task_row(tx, session)
        task, attempts = _replay(tx, row.id, step)
        each = _find(task, step)
        info = operations.step_info(tx, row, members.seats_of(tx, row.id), task, each)
        return StepDetails(**asdict(info), verdicts=attempts)

    return await runtime.db.read(read)


def _find(task: Task, step: str) -> PlanStepProgress:
    if step not in task.steps:
        hint = f"Its steps are {', '.join(task.steps)}." if task.steps else ""
        raise NotFound(f"the plan has no step {step[:80]!r}", hint)
    return task.steps[step]


def _replay(tx: Tx, id: str, step: str) -> tuple[Task, list[list[StepVerdict]]]:
    """Folds the task's log, and reads each verdict by the stage that the step was then at."""
    task, attempts = Task(), list[list[StepVerdict]]()
    checks: dict[str, object] = {}
    while page := log.read(tx, id, task.seq):
        for record in page:
            match record.event:
                case ev.Noted(events.TASK_EVENT.name, value) if each := task.steps.get(step):
                    event = events.TASK_EVENT.decode(value)
                    is_own = event is not None and getattr(event, "step", None) == step
                    if event and is_own and (verdict := _verdict(tx, id, each, event, checks)):
                        if verdict.stage == "work" or not attempts:
                            attempts.append([])
                        attempts[-1].append(verdict)
                case ev.Noted(topic, value) if topic.startswith(CHECK.about("").name):
                    checks[topic] = value
            fold([record], task)
    return task, attempts


def _verdict(
    tx: Tx, task: str, each: PlanStepProgress, event: events.TaskEvent, checks: dict[str, object]
) -> StepVerdict | None:
    id = each.step.id
    worker = members.session_of(task, members.worker_of(id))
    match event:
        case events.WorkSubmitted(summary=summary):
            return StepVerdict("work", "passed", summary, session=worker)
        case events.MergeConflicted(feedback=feedback):
            return StepVerdict("merge", "conflict", feedback.partition("\n")[2])
        case events.Decided() if each.takes(event):
            by: Literal["user", "planner"] = "user" if event.by_user else "planner"
            return StepVerdict(by, event.action, event.feedback, event.check or "")
        case events.StagePassed() if each.stage in ACTIVE:
            said = StepVerdict("merge", "passed")
        case events.StepRejected(feedback=feedback):
            said = StepVerdict("merge", "failed", feedback.removeprefix(NOT_ACCEPTED).strip())
        case _:
            return None
    if each.stage == "working":
        return replace(said, stage="work", session=worker)
    if each.stage == "checking":
        said = replace(said, stage="check", command=each.step.check or "")
        check = CHECK.decode(checks.get(CHECK.about(check_name(each)).name))
        return replace(said, text=check.output, ending=check.ending) if check else said
    if each.stage == "reviewing":
        reviewer = members.session_of(task, members.reviewer_of(id, each.attempts))
        return replace(said, stage="review", session=reviewer, text=_findings(tx, reviewer, said))
    return said


def _findings(tx: Tx, reviewer: str, said: StepVerdict) -> str:
    for record in reversed(select_events(tx, reviewer, (), [VERDICT.name])):
        if isinstance(record.event, ev.Noted) and (given := VERDICT.decode(record.event.value)):
            return given.findings
    return said.text


async def decide(
    runtime: Runtime,
    session: str,
    step: str,
    action: Literal["retry", "skip"],
    feedback: str = "",
    expect: str | None = None,
) -> None:
    """Stores the user's decision on a step. The task takes it as it takes a message.

    `expect` is the version of the step that the user was shown.
    """
    row = await runtime.db.read(operations.task_row, session)
    if feedback := feedback.strip():
        check_text(feedback, "feedback")
        feedback = steer.environment_of(runtime, row).clean_text(feedback)
    order = events.Decided(step, action, feedback, by_user=True)
    said = f"The user chose to {action} step {step}, and that is done. It needs no `decide`."
    note = order.noted(f"{step}: you chose to {action} it")
    say = Say(f"{said}\n{feedback}".strip(), source="runtime", notes=(note,))

    def post(tx: Tx) -> None:
        each = _find(load(tx, row.id), step)
        if expect not in (None, each.version):
            hint = f"Nothing was done. It is now {each.stage}."
            raise Settled(f"step {step} has changed since you looked", hint)
        if action not in each.actions:
            stages = "is stuck, has failed or " + (
                "was skipped" if action == "retry" else "has not begun"
            )
            raise UsageError(
                f"step {step} is {each.stage}", f"You can {action} a step that {stages}."
            )
        if waiting := operations.decisions_in_mail(tx, row.id).get(step):
            raise Settled(f"you have chosen to {waiting} step {step} already")
        mailbox.post(tx, row.id, say)

    await runtime.db.write(post)
