"""The list of sessions, and one session's page with its stream."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any

import msgspec
from aiohttp import web

from treadle import slash
from treadle.core.mail import Say
from treadle.server.events import Seq, last_seen, stream
from treadle.server.routing import Call
from treadle.server.sessions import Empty
from treadle.server.web.rendering import Effect, change, fragment, page, respond, updates
from treadle.sessions import fork, queries
from treadle.store import log, mailbox, managed, overview, questions, sessions, spend
from treadle.store.database import Tx
from treadle.teams import manager as managing
from treadle.transcript.projection import Projection
from treadle.worktrees import merge as merging

LIST_PAGE = 50
HISTORY_PAGE = 200
# Of a manager's tasks, the latest.
SHOWN_TASKS = 5

Skip = Annotated[int, msgspec.Meta(ge=0, le=2**31)]


async def list_page(call: Call, q: str = "", skip: Skip = 0) -> web.Response:
    db, excerpts = call.runtime.db, {}
    if q.strip():
        hits = (await fork.find(call.runtime, q))[skip : skip + LIST_PAGE + 1]
        rows, excerpts = [hit.row for hit in hits], {hit.row.id: hit.excerpt for hit in hits}
    else:
        rows = await db.read(overview.recent, skip, LIST_PAGE + 1)
    costs = await db.read(overview.costs, [row.id for row in rows])
    following = skip + LIST_PAGE if len(rows) > LIST_PAGE else None
    shown = {"rows": rows[:LIST_PAGE], "costs": costs, "excerpts": excerpts}
    return respond("sessions", q=q, following=following, **shown)


async def new_page(call: Call, kind: str = "chat") -> web.Response:
    projects = await managing.projects(call.runtime)
    return respond("new", kind=kind, folders=await known_folders(call), projects=projects)


async def known_folders(call: Call) -> list[str]:
    """Where the user has worked lately, and then the registered projects."""
    rows = await call.runtime.db.read(overview.recent, 0, LIST_PAGE)
    registered = await managing.projects(call.runtime)
    return list(dict.fromkeys([*(row.settings.project for row in rows), *registered.values()]))


async def session_page(call: Call, id: str, before: Seq | None = None) -> web.Response:
    """The events before `before`, by default the latest. With 0, all but the conversation."""

    def read(tx: Tx) -> dict[str, Any]:
        row = sessions.find(tx, id)
        last = row.seq if before is None else min(row.seq, max(before - 1, 0))
        first = max(0, last - HISTORY_PAGE)
        tasks = list(managed.tasks(tx, row.id))[-SHOWN_TASKS:]
        return {
            "row": row,
            "records": log.read_to_show(tx, row.id, first, last - first),
            "earlier": first + 1 if first else None,
            "last": last,
            "asked": questions.open_under(tx, row.id),
            "unread": unread_texts(tx, row.id),
            "is_manager": row.id == managing.SESSION,
            "tasks": [sessions.find(tx, task) for task in tasks],
            "costs": overview.costs(tx, tasks),
            "usage": spend.total_under(tx, row.id),
        }

    facts = await call.runtime.db.read(read)
    jobs = await queries.list_jobs(call.runtime, facts["row"].id)
    return respond("session", jobs=jobs, commands=slash.COMMANDS.values(), **facts)


def unread_texts(tx: Tx, session: str) -> list[str]:
    mail = [each.body for each in mailbox.pending(tx, session)]
    return [each.text for each in mail if isinstance(each, Say) and each.source == "user"]


async def follow(call: Call, id: str, after: Seq = 0) -> web.StreamResponse:
    row = await call.runtime.db.read(sessions.find, id)
    after = min(last_seen(call.request, after), row.seq)

    async def frames() -> AsyncGenerator[bytes, None]:
        projection = Projection()
        async with aclosing(call.runtime.follow(row.id, after)) as records:
            async for record in records:
                for told in updates(projection, record) if record.session == row.id else ():
                    place = b"id: %d\n" % told["seq"] if "seq" in told else b""
                    yield place + b"data: " + msgspec.json.encode(told) + b"\n\n"

    return await stream(call, frames())


async def merge(call: Call, id: str, body: Empty) -> Effect:
    return Effect(html=fragment("merged", await merging.merge(call.runtime, id)))


ROUTES = [
    page("/sessions", list_page),
    page("/new", new_page),
    page("/sessions/{id}", session_page),
    page("/sessions/{id}/stream", follow),
    change("/sessions/{id}/merge", merge),
]
