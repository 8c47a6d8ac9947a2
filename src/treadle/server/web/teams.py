"""The pages of teams: the tasks, a task's plan as a graph, and one step."""

import asyncio
from collections import Counter

from aiohttp import web

from treadle.client import queries
from treadle.client.attempts import attempts_of
from treadle.client.step_diff import StepDiff, step_diff
from treadle.core.errors import Settled
from treadle.server.routing import Body, HttpCall
from treadle.server.web.changes_files import file_views
from treadle.server.web.rendering import PageUpdate, change, page, respond
from treadle.server.web.sessions import LIST_PAGE
from treadle.server.web.work_status import WorkStatusCache
from treadle.sessions import steer
from treadle.teams import operations
from treadle.teams.manager.operations import MANAGER_SESSION
from treadle.teams.operations import TeamInfo


class ShownRun(Body, frozen=True):
    """The run that a button was shown for."""

    run: int


async def list_page(call: HttpCall) -> web.Response:
    runtime = call.runtime
    rows = await operations.recent_tasks(runtime, LIST_PAGE)
    return respond(
        "teams",
        rows=rows,
        costs=await queries.costs(runtime, rows),
        marks=await queries.marks(runtime, rows),
        paused=await queries.paused(runtime),
        manager=await queries.get(runtime, MANAGER_SESSION),
    )


def laid_out(steps: list[operations.PlanStepInfo]) -> dict[str, tuple[int, int]]:
    """Gives each plan step's column and row, to the right of all that it waits for."""
    positions: dict[str, tuple[int, int]] = {}
    heights: Counter[int] = Counter()
    for step in steps:
        column = max((positions[id][0] + 1 for id in step.after if id in positions), default=0)
        positions[step.id] = column, heights[column]
        heights[column] += 1
    return positions


async def task_page(call: HttpCall, id: str, refresh: bool = False) -> web.Response:
    task = await call.session(id).team()
    now = await queries.status(call.runtime, task.id)
    told, said = await operations.planner_conversation(call.runtime, task.id)
    return respond(
        "team",
        task=task,
        ended=now.row.finished,
        work=(await call.runtime.shared(WorkStatusCache).of(now.row, fresh=not refresh)).work,
        positions=laid_out(task.steps),
        room=await operations.list_posts(call.runtime, id),
        # Resume is the answer to a pause.
        asked=[each for each in now.questions if not operations.is_paused([each.question])],
        told=told,
        said=said,
        unread=[each.text for each in now.queued.values()],
    )


async def step_page(call: HttpCall, id: str, step: str, shown: str | None = None) -> web.Response:
    """Shows a step. A refresh names the commit whose diff is `shown`, and is sent no diff."""
    task, found = await call.session(id).team(), await call.session(id).step(step)
    diff = await step_diff(call.runtime, id, found) if shown is None else StepDiff([], [])
    worker = next((seat.session for seat in found.seats if seat.role == "worker"), None)
    return respond(
        "step",
        attempts=await attempts_of(call.runtime, worker) if worker else None,
        task=task,
        step=found,
        views=await asyncio.to_thread(file_views, call.runtime.home, diff.files),
        not_shown=diff.not_shown,
        is_outdated=shown not in (None, found.commit),
    )


async def pause(call: HttpCall, id: str, body: ShownRun) -> PageUpdate:
    await call.session((await _as_shown(call, id, body)).id).pause()
    return PageUpdate()


async def resume(call: HttpCall, id: str, body: ShownRun) -> PageUpdate:
    """Resumes a task that still needs it. A second resume would take one out of its queue."""
    if not (task := await _as_shown(call, id, body)).resumable:
        raise Settled(f"the task is {task.status}, and needs no resuming", "Nothing was done.")
    await call.backend.supervisor.resume(task.id, {}, None)
    return PageUpdate()


async def stop(call: HttpCall, id: str, body: ShownRun) -> PageUpdate:
    await steer.stop(call.runtime, (await _as_shown(call, id, body)).id, run=body.run)
    return PageUpdate()


async def _as_shown(call: HttpCall, id: str, shown: ShownRun) -> TeamInfo:
    if (task := await call.session(id).team()).run != shown.run:
        raise Settled("the task has begun another run since you looked", "Nothing was done.")
    return task


ROUTES = [
    page("/teams", list_page),
    page("/teams/{id}", task_page),
    page("/teams/{id}/steps/{step}", step_page),
    change("/teams/{id}/pause", pause),
    change("/teams/{id}/resume", resume),
    change("/teams/{id}/stop", stop),
]
