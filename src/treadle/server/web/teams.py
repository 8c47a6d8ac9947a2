"""The pages of teams: the tasks, a task's plan as a graph, and one step. The API pauses a task."""

from collections import Counter

from aiohttp import web

from treadle.client import queries
from treadle.core.errors import NotFound
from treadle.server.routing import HttpCall
from treadle.server.web.rendering import page, respond
from treadle.server.web.sessions import LIST_PAGE
from treadle.teams import operations
from treadle.teams.manager.operations import MANAGER_SESSION
from treadle.workspace.diff import MAX_DIFF_CHARS


async def list_page(call: HttpCall) -> web.Response:
    rows = await operations.recent_tasks(call.runtime, LIST_PAGE)
    costs = await queries.costs(call.runtime, rows)
    manager = await queries.get(call.runtime, MANAGER_SESSION)
    return respond("teams", rows=rows, costs=costs, manager=manager)


def laid_out(steps: list[operations.PlanStepInfo]) -> dict[str, tuple[int, int]]:
    """Gives each plan step's column and row, to the right of all that it waits for."""
    positions: dict[str, tuple[int, int]] = {}
    heights: Counter[int] = Counter()
    for step in steps:
        column = max((positions[id][0] + 1 for id in step.after if id in positions), default=0)
        positions[step.id] = column, heights[column]
        heights[column] += 1
    return positions


async def task_page(call: HttpCall, id: str) -> web.Response:
    task = await call.session(id).team()
    now = await queries.status(call.runtime, task.id)
    told, said = await operations.planner_conversation(call.runtime, task.id)
    return respond(
        "team",
        task=task,
        positions=laid_out(task.steps),
        room=await operations.list_posts(call.runtime, id),
        asked=now.questions,
        told=told,
        said=said,
        unread=[each.text for each in now.queued.values()],
    )


async def step_page(call: HttpCall, id: str, step: str) -> web.Response:
    task = await call.session(id).team()
    if not (found := next((each for each in task.steps if each.id == step), None)):
        raise NotFound(f"the plan has no step {step[:80]!r}")
    diff = await operations.step_diff(call.runtime, id, step)
    return respond("step", task=task, step=found, diff=diff[:MAX_DIFF_CHARS], whole=len(diff))


ROUTES = [
    page("/teams", list_page),
    page("/teams/{id}", task_page),
    page("/teams/{id}/steps/{step}", step_page),
]
