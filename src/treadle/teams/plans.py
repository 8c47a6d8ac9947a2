"""A plan's steps, and which plans can be carried out."""

import re
from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from treadle.core.content import Value
from treadle.core.errors import ToolError

MAX_STEPS = 200
MAX_ID_CHARS = 40
# It becomes part of the names of a session, a folder and a branch.
_ID = re.compile(r"\w[\w-]*(\.\d+)*", re.ASCII)


class PlanStep(Value, frozen=True):
    id: str
    task: str
    after: tuple[str, ...] = ()
    check: str | None = None
    review: bool = True
    # It has no worker: its task is a question, which the user has to answer with "allow".
    gate: bool = False


def revised(started: Mapping[str, PlanStep], steps: Sequence[PlanStep]) -> list[PlanStep]:
    """Returns the whole plan, each step after those it waits for.

    Started steps stay, whether or not `steps` repeats them. Raises `ToolError` with the remedy.
    """
    seen = {id.lower(): id for id in started}
    plan, listed = dict(started), set()
    for step in steps:
        if not _ID.fullmatch(step.id) or len(step.id) > MAX_ID_CHARS:
            raise ToolError(
                f"{step.id[:100]!r} cannot be an id. "
                f"Use up to {MAX_ID_CHARS} letters, digits, - and _."
            )
        # Some file systems ignore case.
        if step.id in listed or seen.setdefault(step.id.lower(), step.id) != step.id:
            raise ToolError(f"Two steps have the id {step.id}. Give each its own.")
        if plan.setdefault(step.id, step) != step:
            raise ToolError(
                f"Step {step.id} has already started, so it cannot change. "
                "Leave it out, and add a step with a new id for what should be different. "
                "To correct a stuck step's check, call `decide` with retry and the new check."
            )
        if step.gate and step.check:
            raise ToolError(f"Step {step.id} is a gate, which only asks. Leave its check out.")
        listed.add(step.id)
    if not plan:
        raise ToolError("A plan needs at least one step.")
    if len(plan) > MAX_STEPS:
        raise ToolError(f"A task has at most {MAX_STEPS} steps. Make them larger.")
    return _in_order(plan)


def _in_order(plan: Mapping[str, PlanStep]) -> list[PlanStep]:
    for step in plan.values():
        if unknown := [id for id in step.after if id not in plan]:
            raise ToolError(
                f"Step {step.id} comes after an unknown step, {unknown[0]!r}. "
                f"The ids are: {', '.join(plan)}."
            )
    try:
        order = list(TopologicalSorter({id: s.after for id, s in plan.items()}).static_order())
    except CycleError as error:
        cycle = " -> ".join(error.args[1])
        raise ToolError(f"The steps form a cycle: {cycle}. Remove one dependency.") from None
    depth: dict[str, int] = {}
    for id in order:
        depth[id] = 1 + max((depth[each] for each in plan[id].after), default=0)
    return sorted(plan.values(), key=lambda step: depth[step.id])


def described(steps: Iterable[PlanStep]) -> str:
    """Returns plan steps as text, whole and exact, since this is what the user approves."""
    lines = []
    for step in steps:
        marks = [f"after {', '.join(step.after)}"] if step.after else []
        marks += ["gate"] if step.gate else [] if step.review else ["no review"]
        lines.append(f"- {step.id}{''.join(f' ({mark})' for mark in marks)}: {step.task}")
        if step.check:
            lines.append(f"  check: {step.check}")
    return "\n".join(lines)
