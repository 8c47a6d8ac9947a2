"""The page of one attempt's changes, and choosing that attempt."""

import asyncio

from aiohttp import web

from treadle.client import queries
from treadle.client.annotated_diff import AnnotatedDiff, annotated_diff, merge_context
from treadle.client.attempts import attempts_of
from treadle.core.errors import NotFound
from treadle.server.routing import HttpCall
from treadle.server.web.changes_actions import VersionedForm
from treadle.server.web.changes_files import file_views
from treadle.server.web.rendering import PageUpdate, change, page, respond
from treadle.work.attempts import is_attempt, is_removed


class Choice(VersionedForm, frozen=True):
    number: int
    # The page has said that the branch has changes of its own.
    yes: bool = False


async def attempt_page(call: HttpCall, id: str, tree: str | None = None) -> web.Response:
    """Shows an attempt among the others. A refresh names its `tree`, and gets no diff."""
    runtime, row = call.runtime, await queries.find(call.runtime, id)
    if not (is_attempt(row) and row.parent):
        raise NotFound(f"session {row.id} is not an attempt")
    removed = is_removed(runtime.home, row)
    if removed or tree is not None:
        found = AnnotatedDiff(await call.session(row.id).work(), row.seq, False, [], [])
    else:
        found = await annotated_diff(runtime, row.id)
    attempts = await attempts_of(runtime, row.parent)
    # A later run may have had attempts of its own, with the same numbers.
    is_listed = attempts and any(each.session == row.id for each in attempts.attempts)
    return respond(
        "attempt",
        row=row,
        work=found.work,
        attempts=attempts if is_listed else None,
        views=await asyncio.to_thread(file_views, runtime.home, found.files),
        not_shown=found.not_shown,
        is_removed=removed,
        is_outdated=tree not in (None, found.work.tree),
        results_apply=(await merge_context(runtime, found.work)).results_apply,
    )


async def choose(call: HttpCall, id: str, body: Choice) -> PageUpdate:
    await call.session(id).choose_attempt(body.number, yes=body.yes, expect=body.expect)
    return PageUpdate()


ROUTES = [
    page("/sessions/{id}/changes/attempt", attempt_page),
    change("/sessions/{id}/changes/choose", choose),
]
