"""`search`: asks the web search service that the user has configured."""

import html
from urllib.parse import urlencode

import msgspec

from treadle.core.content import Value
from treadle.core.errors import ToolError
from treadle.core.events import Intent
from treadle.core.text import one_line
from treadle.settings.tables import SearchConfig
from treadle.tools import bounds, web
from treadle.tools.base import Context, Outcome, Tool
from treadle.tools.schema import Arguments, NonEmpty

MAX_RESULTS = 10
MAX_SNIPPET_CHARS = 500


class SearchArguments(Arguments):
    query: NonEmpty


class WebResult(Value, frozen=True):
    url: str | None = None
    title: str | None = None
    # The snippet, as SearXNG and as Brave name it.
    content: str | None = None
    description: str | None = None


class WebResults(Value, frozen=True):
    results: list[WebResult] = []
    # Brave's results are one level down.
    web: "WebResults | None" = None


class Search(Tool[SearchArguments]):
    name = "search"
    description = "Search the web. Returns titles, URLs and snippets."
    arguments = SearchArguments
    read_only = True

    def __init__(self, config: SearchConfig, key: str) -> None:
        self._config = config
        self._key = key

    async def run(self, args: SearchArguments, intent: Intent, context: Context) -> Outcome:
        config, headers = self._config, {"Accept": "application/json"}
        if config.service == "searxng":
            query, hint = {"format": "json"}, "json has to be among the instance's search.formats"
        else:
            query, hint = {"text_decorations": "false"}, f"the user has to check {config.key_env}"
            if not (self._key and self._key.isprintable()):
                raise ToolError(f"Search needs Brave's key, on one line, in {config.key_env}.")
            headers["X-Subscription-Token"] = self._key
        url = f"{config.endpoint}?{urlencode({'q': args.query} | query)}"
        got = await web.get(url, context.env, private=True, headers=headers)
        if got.status != 200:
            why = f": {hint}" if got.status in (401, 403, 422) else ""
            raise ToolError(f"The search service answered HTTP {got.status}{why}.")
        try:
            hits = msgspec.json.decode(got.body, type=WebResults)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise ToolError(f"The search service's answer cannot be read: {error}") from None
        found = [_shown(hit) for hit in (hits.web or hits).results if hit.url]
        return Outcome(bounds.head("\n\n".join(found[:MAX_RESULTS])) or "No results.")


def _shown(hit: WebResult) -> str:
    snippet = html.unescape(hit.description) if hit.description else hit.content or ""
    return f"{one_line(hit.title or '', 200)}\n{hit.url}\n{one_line(snippet, MAX_SNIPPET_CHARS)}"
