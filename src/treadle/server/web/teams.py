"""The pages of teams: the tasks, a task's plan as a graph, and one step."""

from collections import Counter
from typing import Any

from aiohttp import web

from treadle.core.errors import NotFound
from treadle.server.routing import Call
from treadle.server.sessions import Empty
from treadle.server.web.rendering import Effect, change, page, respond
from treadle.server.web.sessions import LIST_PAGE, unread_texts
from treadle.store import overview, questions, sessions
from treadle.teams import manager as managing
from treadle.teams import operations
from treadle.teams.task import KIND, load
from treadle.workspace.diff import MAX_DIFF_CHARS


async def list_page(call: Call) -> web.Response:
    db = call.runtime.db
    rows = await db.read(overview.recent, 0, LIST_PAGE, KIND)
    costs = await db.read(overview.costs, [row.id for row in rows])
    manager = await db.read(sessions.get, managing.SESSION)
    return respond("teams", rows=rows, costs=costs, manager=manager)


def laid_out(steps: list[dict[str, Any]]) -> dict[str, tuple[int, int]]:
    """Each step's column and row. It stands to the right of all that it waits for."""
    places: dict[str, tuple[int, int]] = {}
    heights: Counter[int] = Counter()
    for step in steps:
        column = max((places[id][0] + 1 for id in step["after"] if id in places), default=0)
        places[step["id"]] = column, heights[column]
        heights[column] += 1
    return places


async def task_page(call: Call, id: str) -> web.Response:
    task, db = await operations.graph(call.runtime, id), call.runtime.db
    state = await db.read(load, task["id"])
    return respond(
        "team",
        task=task,
        places=laid_out(task["steps"]),
        room=await operations.room(call.runtime, id),
        asked=await db.read(questions.open_under, task["id"]),
        told=state.requests[1:],
        said=state.said,
        unread=await db.read(unread_texts, task["id"]),
    )


async def step_page(call: Call, id: str, step: str) -> web.Response:
    task = await operations.graph(call.runtime, id)
    if not (found := next((each for each in task["steps"] if each["id"] == step), None)):
        raise NotFound(f"the plan has no step {step[:80]!r}")
    diff = await operations.step_diff(call.runtime, id, step)
    return respond("step", task=task, step=found, diff=diff[:MAX_DIFF_CHARS], whole=len(diff))


async def pause(call: Call, id: str, body: Empty) -> Effect:
    await operations.pause(call.runtime, id)
    return Effect()


ROUTES = [
    page("/teams", list_page),
    page("/teams/{id}", task_page),
    page("/teams/{id}/steps/{step}", step_page),
    change("/teams/{id}/pause", pause),
]
