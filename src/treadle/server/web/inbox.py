"""The inbox's page, with the report below it."""

from aiohttp import web

from treadle.client import listing, queries
from treadle.inbox import items, report
from treadle.loops.schedule import parse_since
from treadle.server.routing import HttpCall
from treadle.server.web.rendering import page, respond

# Of the items, and of each section of the report.
MAX_SHOWN = 30
SECTIONS = ("delayed", "interrupted", "failed", "completed", "stopped", "recovered")


async def inbox_page(call: HttpCall, since: str = "1d") -> web.Response:
    runtime = call.runtime
    found = await report.report(runtime, parse_since(since))
    shown, answered = found.waiting[:MAX_SHOWN], await listing.answered(runtime)
    sections = {name: report.reviews_first(getattr(found, name)[::-1]) for name in SECTIONS}
    # What has a card above is not told again.
    with_card = {item.session for item in shown} | {row.id for row in answered}
    for name in ("delayed", "interrupted"):
        sections[name] = [each for each in sections[name] if each.session not in with_card]
    return respond(
        "inbox",
        report=found,
        sections=sections,
        items=shown,
        answered=answered,
        offline=await items.offline_claims(runtime, shown),
        titles=await queries.root_titles(runtime, {item.session or "" for item in shown}),
        since=since,
        most=MAX_SHOWN,
    )


ROUTES = [page("/", inbox_page)]
