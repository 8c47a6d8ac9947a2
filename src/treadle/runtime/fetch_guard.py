"""Has `fetch` ask before it sends much to a site that only the model has named.

The log says who named what, so there is nothing to keep through a crash or a compaction. It is
read only for a long URL.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.content import ToolCall
from treadle.core.grant import Action, Verdict
from treadle.core.regex import lazy_compile
from treadle.policy.policy import FETCH
from treadle.runtime import permissions
from treadle.runtime.feature import Feature
from treadle.store import log, sessions
from treadle.store.database import Tx

MAX_HOST_CHARS = 60
MAX_PATH_CHARS = 150
MAX_QUERY_CHARS = 80
READERS_OF_THE_WEB = (FETCH, "search")
# As a key or encoded data looks. Names of classes are long too, but have few digits.
_OPAQUE = lazy_compile(r"[A-Za-z\d+=]{64,}|(?=(?:[A-Za-z+=]{0,31}\d){4})[A-Za-z\d+=]{32,}")
_COMMIT = lazy_compile(
    r"/(?:blob|tree|commits?|raw|src)/[\da-f]{40}\b|^(?:/[\w.-]+){2}/[\da-f]{40}/"
)


def is_long(url: str) -> bool:
    parts = urlsplit(url)
    host, path, query = parts.hostname or "", unquote(parts.path), unquote(parts.query)
    path = _COMMIT.sub("/", path, count=1)
    if len(host) > MAX_HOST_CHARS or len(path) > MAX_PATH_CHARS or len(query) > MAX_QUERY_CHARS:
        return True
    return any(map(_OPAQUE.search, (host, path, query.replace("+", " ").replace("=", " "))))


def is_named(tx: Tx, root: str, url: str) -> bool:
    """Whether the user, or a page or a search that the tree has read, has named the site."""
    host = re.escape((urlsplit(url).hostname or "").removeprefix("www."))
    site = re.compile(rf"(?<![\w.@-])(?:www\.)?{host}(?!\.?[\w-])", re.IGNORECASE)
    link = unquote(url)
    for row in sessions.tree(tx, root):
        for asked, text in _said(tx, row.id, by_the_user=row.id == root):
            # A result can repeat what the model asked for, as a redirect or a page's links do.
            if site.search(text) and not site.search(asked):
                return True
            if link in unquote(text) and link not in asked:
                return True
    return False


def _said(tx: Tx, session: str, *, by_the_user: bool) -> Iterator[tuple[str, str]]:
    """Each text that can name a site, after the arguments of the call that brought it."""
    calls: dict[str, ToolCall] = {}
    after = 0
    while page := log.read(tx, session, after):
        after = page[-1].seq or 0
        for event in (record.event for record in page):
            match event:
                case ev.Message(source="user") if by_the_user:
                    yield "", event.text
                case ev.Answered() if by_the_user:
                    yield "", event.answer
                case ev.Reply():
                    calls |= {call.id: call for call in event.calls}
                case ev.InnerCall():
                    calls[event.call.id] = event.call
                case ev.ToolResult():
                    call = calls.pop(event.call, None)
                    if call and call.name in READERS_OF_THE_WEB and not event.is_error:
                        yield _decoded(call.arguments), event.text


def _decoded(arguments: str) -> str:
    with suppress(ValueError):
        arguments = str(json.loads(arguments))
    return unquote(arguments)


class UnnamedSites(Feature):
    async def before_call(self, call: str, action: Action) -> Verdict | None:
        session, url = self.session, action.summary
        if action.tool != FETCH or session.state.settings.grant.mode == "full" or not is_long(url):
            return None
        why = (
            f"it sends a long URL to {urlsplit(url).hostname}, "
            "a site that neither you nor a fetched page has named"
        )
        policy = permissions.policy_for(session, permissions.remembered(session))
        verdict = policy.judge(replace(action, caution=why))
        if verdict.decision != "ask":
            return None
        return None if await session.runtime.db.read(is_named, session.row.root, url) else verdict
