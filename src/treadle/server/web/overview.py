"""The first page: the inbox, with its report."""

from aiohttp import web

from treadle.client import queries
from treadle.inbox import report
from treadle.loops.schedule import parse_since
from treadle.server.routing import HttpCall
from treadle.server.web.rendering import page, respond

# Of the items, and of each section of the report.
MAX_SHOWN = 30


async def inbox_page(call: HttpCall, since: str = "1d") -> web.Response:
    found = await report.report(call.runtime, parse_since(since))
    items = found.waiting[:MAX_SHOWN]

    titles = await queries.root_titles(call.runtime, {item.session or "" for item in items})
    return respond("inbox", report=found, items=items, titles=titles, since=since, most=MAX_SHOWN)


ROUTES = [page("/", inbox_page)]
