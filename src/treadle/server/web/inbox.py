"""The home page: what waits for the user, over the morning report. The API settles its items."""

import time

from aiohttp import web

from treadle.inbox import report
from treadle.server.routing import Call
from treadle.server.web.rendering import page, respond
from treadle.settings.options import seconds_in
from treadle.store import sessions
from treadle.store.database import Tx

# Of the items, and of each section of the report.
MAX_SHOWN = 30


async def inbox_page(call: Call, since: str = "1d") -> web.Response:
    found = await report.report(call.runtime, time.time() - seconds_in(since))
    items = found.waiting[:MAX_SHOWN]

    def read_titles(tx: Tx) -> dict[str, str]:
        ids = {item.session for item in items if item.session}
        return {id: row.title for id in ids if (row := sessions.get(tx, sessions.root_of(id)))}

    titles = await call.runtime.db.read(read_titles)
    return respond("inbox", report=found, items=items, titles=titles, since=since, most=MAX_SHOWN)


ROUTES = [page("/", inbox_page)]
