"""The list of sessions, and one session's page with its stream and its export."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Literal
from urllib.parse import quote

import msgspec
from aiohttp import web

from treadle import slash
from treadle.client import jobs, listing, queries
from treadle.core.events import Status
from treadle.export import exporter
from treadle.server.events import event_frame, last_seen, stream
from treadle.server.routing import HttpCall
from treadle.server.web.rendering import page, respond, updates
from treadle.server.web.shells import Shells
from treadle.server.web.submit import MAX_IMAGE_BYTES, Kind
from treadle.server.web.work_status import WorkStatusCache
from treadle.sessions.validation import Seq
from treadle.teams.manager.operations import MANAGER_SESSION, list_projects, list_tasks
from treadle.transcript.projection import Projection

LIST_PAGE = 50
HISTORY_PAGE = 200
# Of a manager's tasks, the latest.
SHOWN_TASKS = 5
# The filters that stand for more than the status of their own name.
STATUS_GROUPS = {"running": ("running", "queued"), "waiting": ("waiting", "limit", "interrupted")}

Skip = Annotated[int, msgspec.Meta(ge=0, le=2**31)]


async def list_page(
    call: HttpCall,
    q: str = "",
    status: Status | Literal[""] = "",
    project: str = "",
    skip: Skip = 0,
) -> web.Response:
    runtime, statuses = call.runtime, STATUS_GROUPS.get(status, (status,)) if status else ()
    found = await listing.filtered(runtime, statuses, project, q, LIST_PAGE + 1, skip)
    rows = [row for row, _ in found[:LIST_PAGE]]
    return respond(
        "sessions",
        filters={"q": q, "status": status, "project": project},
        projects=await listing.projects(runtime),
        rows=rows,
        excerpts={row.id: excerpt for row, excerpt in found},
        costs=await queries.costs(runtime, rows),
        marks=await queries.marks(runtime, rows),
        paused=await queries.paused(runtime),
        gave_up=await listing.gave_up(runtime, rows),
        newer=max(0, skip - LIST_PAGE) if skip else None,
        older=skip + LIST_PAGE if len(found) > LIST_PAGE else None,
    )


async def new_page(call: HttpCall, kind: Kind = "chat") -> web.Response:
    rows = await queries.roots(call.runtime, LIST_PAGE)
    return respond(
        "new",
        kind=kind,
        folders=await known_folders(call),
        projects=await list_projects(call.runtime),
        models=list(dict.fromkeys(row.settings.model for row in rows)),
        most_bytes=MAX_IMAGE_BYTES,
    )


async def known_folders(call: HttpCall) -> list[str]:
    """Lists where the user has worked lately, and then the registered projects."""
    rows = await queries.roots(call.runtime, LIST_PAGE)
    registered = await list_projects(call.runtime)
    return list(dict.fromkeys([*(row.settings.project for row in rows), *registered.values()]))


def _last_shown(seq: int, before: int | None, after: int | None, at: int | None) -> int:
    if before is not None:
        return min(seq, max(before - 1, 0))
    if after is not None:
        return min(seq, after + HISTORY_PAGE)
    return seq if at is None else min(seq, max(at + HISTORY_PAGE // 2, HISTORY_PAGE))


async def session_page(
    call: HttpCall,
    id: str,
    before: Seq | None = None,
    after: Seq | None = None,
    at: Seq | None = None,
) -> web.Response:
    """Shows the events before, after or around one, by default the latest.

    A refresh asks for those before 0, which is no conversation.
    """
    runtime, now = call.runtime, await queries.status(call.runtime, id)
    row = now.row
    last = _last_shown(row.seq, before, after, at)
    first = min(last, max(after or 0, last - HISTORY_PAGE))
    latest = (await list_tasks(runtime, row.id))[-SHOWN_TASKS:]
    tasks = [await queries.find(runtime, task.id) for task in latest]
    is_whole_page = before is None and after is None
    return respond(
        "session",
        row=row,
        work_status=await runtime.shared(WorkStatusCache).of(row, fresh=is_whole_page),
        gave_up=await listing.gave_up(runtime, [row]),
        records=await queries.records(runtime, row.id, first, last - first),
        earlier=first + 1 if first else None,
        later=0 < last < row.seq,
        last=last,
        at=at,
        asked=now.questions,
        unread=[each.text for each in now.queued.values()],
        is_manager=row.id == MANAGER_SESSION,
        tasks=tasks,
        costs=await queries.costs(runtime, tasks),
        marks=await queries.marks(runtime, [row, *tasks]),
        paused=await queries.paused(runtime),
        usage=now.spent,
        jobs=await call.session(row.id).jobs(),
        shells=runtime.shared(Shells).running_in(row.id),
        commands=slash.COMMANDS.values(),
    )


async def job_page(call: HttpCall, id: str, job: str) -> web.Response:
    row = await queries.find(call.runtime, id)
    printed = await jobs.printed_by(call.runtime, row.id, job)
    listed = await jobs.list_jobs(call.runtime, row.id)
    found = next(each for each in listed if (each.session, each.id) == (row.id, job))
    return respond("job", job=found, printed=printed)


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


async def download(call: HttpCall, id: str, format: exporter.Format = "html") -> web.StreamResponse:
    made = await exporter.export(call.runtime, id, format)
    response = web.StreamResponse(
        headers={
            "Content-Type": "application/octet-stream",
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(made.filename)}",
        }
    )
    await response.prepare(call.request)
    for chunk in made.chunks():
        await response.write(chunk)
    return response


ROUTES = [
    page("/sessions", list_page),
    page("/new", new_page),
    page("/sessions/{id}", session_page),
    page("/sessions/{id}/jobs/{job}", job_page),
    page("/sessions/{id}/stream", follow),
    page("/sessions/{id}/export", download),
]
