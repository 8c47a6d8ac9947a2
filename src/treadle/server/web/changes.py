"""The review page: a session's changes, the state of its work, and the comments on it.

The diff is rendered once, for one version of the work. Only the state is kept up to date, and it
says so when the work is no longer that version.
"""

import asyncio
import gzip
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from aiohttp import web

from treadle.client import queries
from treadle.client.annotated_diff import annotated_diff, has_changed_files, merge_context
from treadle.client.attempts import find_attempts
from treadle.server.routing import Body, HttpCall
from treadle.server.web import attempts, changes_actions, changes_files
from treadle.server.web.changes_actions import Actions
from treadle.server.web.changes_files import file_views, tree_of
from treadle.server.web.rendering import PageUpdate, change, load_templates, page, respond
from treadle.server.web.submit import DETACHED, Key
from treadle.sessions.validation import Seq
from treadle.work.attempts import is_attempt
from treadle.work.diffs.comments import Comment, ObjectId, Reviewed, last_reviewed, send_comments
from treadle.work.state import Work

TEMPLATES = ("base", "changes", "changes_files", "changes_live", "attempts")


class Shown(NamedTuple):
    """The work as the page's diff has it."""

    version: str
    tree: str
    seq: int


class Comments(Body, frozen=True):
    key: Key
    old: ObjectId
    new: ObjectId
    summary: str
    comments: list[Comment]


async def changes_page(call: HttpCall, id: str, since: bool = False) -> web.Response:
    if is_attempt(await queries.find(call.runtime, id)):
        return await attempts.attempt_page(call, id)
    # A new daemon compiles the templates while git is at work.
    found, _ = await asyncio.gather(
        annotated_diff(call.runtime, id, since=since), asyncio.to_thread(load_templates, *TEMPLATES)
    )
    shown = Shown(found.work.version, found.work.tree, found.seq)
    state = await _state(call, found.work, shown)
    source = f"/sessions/{quote(found.work.session)}/changes/state?{urlencode(shown._asdict())}"
    may_compress = "gzip" in call.request.headers.get("Accept-Encoding", "")

    def render() -> web.Response:
        views = file_views(call.runtime.home, found.files)
        values = {"views": views, "folders": tree_of(views), "asked_since": since}
        response = respond("changes", found=found, source=source, **values, **state)
        if may_compress and isinstance(response.body, bytes):
            response.body = gzip.compress(response.body, compresslevel=1)
            response.headers["Content-Encoding"] = "gzip"
        return response

    return await asyncio.to_thread(render)


async def state_page(call: HttpCall, id: str, version: str, tree: str, seq: Seq) -> web.Response:
    """The live parts of a page that shows that version."""
    row = await queries.find(call.runtime, id)
    action = call.runtime.shared(Actions).latest.get(row.id)
    # An action has the worktree to itself, and git's locks would keep this waiting.
    work = action.work if action and action.running else await call.session(row.id).work()
    return respond("changes_live", **await _state(call, work, Shown(version, tree, seq)))


async def _state(call: HttpCall, work: Work, shown: Shown) -> dict[str, Any]:
    runtime, id = call.runtime, work.session
    is_disposed = work.state in ("merged", "discarded") and work.tree in ("", shown.tree)
    stale = work.version != shown.version and not is_disposed
    action = runtime.shared(Actions).latest.get(id)
    return {
        "row": await queries.find(runtime, id),
        "work": work,
        "shown": shown,
        "stale": stale or (not work.branch and await has_changed_files(runtime, id, shown.seq)),
        "action": action if action and action.work.version == shown.version else None,
        **(await merge_context(runtime, work))._asdict(),
        "attempts": await find_attempts(runtime, work),
        "has_comments": bool(await last_reviewed(runtime, id)),
    }


async def comment(call: HttpCall, id: str, body: Comments) -> PageUpdate:
    reviewed = Reviewed(body.old, body.new)
    await send_comments(call.runtime, id, reviewed, body.summary, body.comments, body.key, DETACHED)
    return PageUpdate()


ROUTES = [
    page("/sessions/{id}/changes", changes_page),
    page("/sessions/{id}/changes/state", state_page),
    change("/sessions/{id}/changes/comments", comment),
    *changes_files.ROUTES,
    *changes_actions.ROUTES,
    *attempts.ROUTES,
]
