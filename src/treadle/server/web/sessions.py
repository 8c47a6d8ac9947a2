"""The list of sessions, and one session's page with its stream."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

import msgspec
from aiohttp import web

from treadle import slash
from treadle.client import queries
from treadle.server.events import event_frame, last_seen, stream
from treadle.server.routing import HttpCall
from treadle.server.sessions import Empty
from treadle.server.web.rendering import PageUpdate, change, fragment, page, respond, updates
from treadle.sessions.queries import search_sessions
from treadle.sessions.validation import Seq
from treadle.teams.manager.operations import MANAGER_SESSION, list_projects, list_tasks
from treadle.transcript.projection import Projection

LIST_PAGE = 50
HISTORY_PAGE = 200
# Of a manager's tasks, the latest.
SHOWN_TASKS = 5

Skip = Annotated[int, msgspec.Meta(ge=0, le=2**31)]


async def list_page(call: HttpCall, q: str = "", skip: Skip = 0) -> web.Response:
    excerpts = {}
    if q.strip():
        hits = (await search_sessions(call.runtime, q))[skip : skip + LIST_PAGE + 1]
        rows, excerpts = [hit.row for hit in hits], {hit.row.id: hit.excerpt for hit in hits}
    else:
        rows = await queries.roots(call.runtime, LIST_PAGE + 1, skip=skip)
    costs = await queries.costs(call.runtime, rows)
    following = skip + LIST_PAGE if len(rows) > LIST_PAGE else None
    shown = {"rows": rows[:LIST_PAGE], "costs": costs, "excerpts": excerpts}
    return respond("sessions", q=q, following=following, **shown)


async def new_page(call: HttpCall, kind: str = "chat") -> web.Response:
    projects = await list_projects(call.runtime)
    return respond("new", kind=kind, folders=await known_folders(call), projects=projects)


async def known_folders(call: HttpCall) -> list[str]:
    """Lists where the user has worked lately, and then the registered projects."""
    rows = await queries.roots(call.runtime, LIST_PAGE)
    registered = await list_projects(call.runtime)
    return list(dict.fromkeys([*(row.settings.project for row in rows), *registered.values()]))


async def session_page(call: HttpCall, id: str, before: Seq | None = None) -> web.Response:
    """Shows the events before `before`, by default the latest. With 0, no conversation."""
    runtime, now = call.runtime, await queries.status(call.runtime, id)
    row = now.row
    last = row.seq if before is None else min(row.seq, max(before - 1, 0))
    first = max(0, last - HISTORY_PAGE)
    latest = (await list_tasks(runtime, row.id))[-SHOWN_TASKS:]
    tasks = [await queries.find(runtime, task.id) for task in latest]
    return respond(
        "session",
        row=row,
        records=await queries.records(runtime, row.id, first, last - first),
        earlier=first + 1 if first else None,
        last=last,
        asked=now.questions,
        unread=[each.text for each in now.queued.values()],
        is_manager=row.id == MANAGER_SESSION,
        tasks=tasks,
        costs=await queries.costs(runtime, tasks),
        usage=now.spent,
        jobs=await call.session(row.id).jobs(),
        commands=slash.COMMANDS.values(),
    )


async def follow(call: HttpCall, id: str, after: Seq = 0) -> web.StreamResponse:
    row = await queries.find(call.runtime, id)
    after = min(last_seen(call.request, after), row.seq)
    first = max(0, after - HISTORY_PAGE)

    async def frames() -> AsyncGenerator[bytes, None]:
        projection = Projection()
        # An answer names a question, and an undo a run, that came before the stream.
        for record in await queries.records(call.runtime, row.id, first, after - first):
            projection.add(record)
        async with aclosing(call.runtime.follow(row.id, after)) as records:
            async for record in records:
                for told in updates(projection, record) if record.session == row.id else ():
                    yield event_frame(told, told.get("seq"))

    return await stream(call, frames())


async def merge(call: HttpCall, id: str, body: Empty) -> PageUpdate:
    return PageUpdate(html=fragment("merged", await call.session(id).merge()))


ROUTES = [
    page("/sessions", list_page),
    page("/new", new_page),
    page("/sessions/{id}", session_page),
    page("/sessions/{id}/stream", follow),
    change("/sessions/{id}/merge", merge),
]
