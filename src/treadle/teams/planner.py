"""The planner's tools. What they order takes effect in the task when the planner's turn ends."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, field

from treadle.core.content import Value
from treadle.core.errors import ToolError
from treadle.core.events import Concluded, Event, Intent, Message
from treadle.core.keys import Note
from treadle.core.state import State
from treadle.policy.policy import Policy
from treadle.runtime.feature import Feature, ReportingTool, SessionTool
from treadle.runtime.permissions import rules_for
from treadle.runtime.session import Session
from treadle.teams import events, plans
from treadle.teams.task import Task, apply_task_event, load
from treadle.tools.base import Args, Context, Outcome, Tool
from treadle.tools.bash import Bash, BashArguments
from treadle.tools.schema import Arguments, NonEmpty

PlannerOrder = events.Planned | events.Decided


class TurnOrders(Value, frozen=True):
    """What the planner has ordered in one of its turns."""

    turn: int
    orders: tuple[PlannerOrder, ...] = field(name="facts")


ORDERS = Note[TurnOrders]("team.orders")
REMINDED = Note[bool]("team.reminded")


def orders_in(planner: State, turn: int) -> tuple[PlannerOrder, ...]:
    latest = ORDERS.get(planner)
    return latest.orders if latest and latest.turn == turn else ()


async def _as_ordered(planner: Session) -> Task:
    """Returns the task as it will be once this turn's orders count."""
    assert planner.row.parent
    task = await planner.runtime.db.read(load, planner.row.parent)
    for order in orders_in(planner.state, task.turns):
        apply_task_event(task, order)
    return task


class OrderTool(SessionTool[Args], ReportingTool[Args]):
    def _record(self, task: Task, order: PlannerOrder, context: Context, *, ends: bool) -> Outcome:
        """Records an order. With `ends`, the turn is over unless the planner has more to do."""
        state = context.state
        note = ORDERS.event(TurnOrders(task.turns, (*orders_in(state, task.turns), order)))
        apply_task_event(task, order)
        others = [call.result for id, call in state.calls.items() if id != context.call]
        all_went_well = all(result and not result.is_error for result in others)
        if ends and all_went_well and not task.at("stuck"):
            return Outcome("Recorded.", events=(note, Concluded(state.run.answer)))
        return Outcome("Recorded. It takes effect when you end your turn.", events=(note,))

    async def _refuse_denied(self, step: str, check: str, context: Context) -> None:
        # The planner's own mode would deny every command. Only the rules' denials matter here.
        policy = Policy("full", rules_for(self._session), context.cwd, self._session.runtime.home)
        verdict = policy.judge(await Bash().plan(BashArguments(check), context))
        if verdict.decision == "deny":
            reason = f"The check of step {step} is denied: {verdict.reason}."
            raise ToolError(f"{reason} Choose another.")


class PlanStepArguments(Arguments):
    id: str
    task: NonEmpty
    after: Annotated[list[str], Meta(description="The ids of the steps it needs")] | None = None
    check: Annotated[str, Meta(description="A shell command that must succeed")] | None = None
    review: bool | None = True
    gate: Annotated[bool, Meta(description="Only ask the user `task`, a yes-or-no question")] = (
        False
    )

    def step(self) -> plans.PlanStep:
        after, check = tuple(sorted({*(self.after or ())})), (self.check or "").strip()
        review = self.review is not False
        return plans.PlanStep(self.id, self.task, after, check or None, review, self.gate)


class PlanToolArguments(Arguments):
    steps: list[PlanStepArguments]


class PlanTool(OrderTool[PlanToolArguments]):
    name = "plan"
    description = "Set the task's steps, replacing all that have not started, and end your turn."
    arguments = PlanToolArguments

    def summary(self, args: PlanToolArguments) -> str:
        return ", ".join(step.id for step in args.steps)

    async def run(self, args: PlanToolArguments, intent: Intent, context: Context) -> Outcome:
        task = await _as_ordered(self._session)
        steps = plans.revised(task.started, [each.step() for each in args.steps])
        for step in steps:
            if step.check and step.id not in task.started:
                await self._refuse_denied(step.id, step.check, context)
        owes_a_report = task.turn is not None and task.turn.closing
        return self._record(task, events.Planned(tuple(steps)), context, ends=not owes_a_report)


class DecideArguments(Arguments):
    step: str
    action: events.Decision
    feedback: Annotated[str, Meta(description="For the worker, or your reason")] | None = None
    check: Annotated[str, Meta(description="With retry: replaces a check that is wrong")] | None = (
        None
    )


class DecideTool(OrderTool[DecideArguments]):
    name = "decide"
    description = (
        "Settle a stuck step. retry: its worker goes on. skip: its work is dropped, and the steps "
        "after it run. fail: those do not run, and the task fails."
    )
    arguments = DecideArguments

    def summary(self, args: DecideArguments) -> str:
        return f"{args.action} {args.step}"

    async def run(self, args: DecideArguments, intent: Intent, context: Context) -> Outcome:
        task = await _as_ordered(self._session)
        stuck = [each.step.id for each in task.at("stuck", "failed")]
        if args.step not in stuck:
            known = task.steps.get(args.step)
            raise ToolError(
                f"Step {args.step} is {known.stage if known else 'unknown'}. "
                f"The steps that you can decide on: {', '.join(stuck) or 'none'}."
            )
        step, check = task.steps[args.step].step, (args.check or "").strip() or None
        if check and check != step.check:
            if args.action != "retry" or step.gate:
                raise ToolError("Only a retry of a step that is no gate takes a check.")
            await self._refuse_denied(step.id, check, context)
        order = events.Decided(args.step, args.action, args.feedback or "", check)
        # A step that is dropped may call for a new plan, and so may a message.
        return self._record(task, order, context, ends=args.action == "retry" and not task.heard)


class Planner(Feature):
    def tools(self) -> Sequence[Tool[Any]]:
        return [PlanTool(self.session), DecideTool(self.session)]

    def prompt(self) -> str:
        return Path(__file__).with_suffix(".md").read_text().strip()

    async def before_ending(self) -> Sequence[Event]:
        state = self.session.state
        out_of_steps = state.run.steps >= state.settings.grant.limits.steps
        if ORDERS.get(state) or REMINDED.get(state) or out_of_steps:
            return ()
        reminder = "No work starts without a plan. Call the plan tool now, or say why you cannot."
        return [REMINDED.event(True), Message(reminder, source="runtime")]
