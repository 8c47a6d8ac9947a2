"""`mcp_search`: with many tools, the model loads the few that it needs."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from treadle.core.content import Value
from treadle.core.errors import ToolError
from treadle.core.events import Intent
from treadle.core.text import one_line
from treadle.mcp import LOADED
from treadle.tools.base import Context, Outcome, Tool
from treadle.tools.bounds import head

# Past either of these, tools are looked up.
MAX_SENT_TOOLS = 30
MAX_SENT_BYTES = 30_000
MAX_MATCHES = 5
# The oldest make way, since providers limit the number of tools.
MAX_LOADED = 60
MAX_INDEX_BYTES = 6000


def too_many(tools: Collection[Tool[Any]]) -> bool:
    size = len(msgspec.json.encode([tool.spec for tool in tools]))
    return len(tools) > MAX_SENT_TOOLS or size > MAX_SENT_BYTES


class McpSearchArguments(Value, frozen=True):
    query: str


class McpSearch(Tool[McpSearchArguments]):
    name = "mcp_search"
    arguments = McpSearchArguments
    read_only = True
    # Each call adds to what the one before it loaded.
    concurrent = False

    def __init__(self, tools: Mapping[str, Tool[Any]]) -> None:
        self._tools = tools
        self.description = (
            "Load tools of MCP servers, so that you can call them. The query is a few keywords, "
            f"or exact names. There are {len(tools)}, among them:\n{_index(list(tools))}"
        )

    def granted_by(self, names: Collection[str] | None) -> bool:
        """Always true, since it finds only tools that are granted."""
        return True

    async def run(self, args: McpSearchArguments, intent: Intent, context: Context) -> Outcome:
        named = [word for word in re.findall(r"[\w-]+", args.query) if word in self._tools]
        if not (found := named[:MAX_LOADED] or self._best(args.query)):
            raise ToolError("No tool matches. Try other words.")
        loaded = list(dict.fromkeys([*(LOADED.get(context.state) or ()), *found]))
        lines = [f"{name}: {one_line(self._tools[name].description)}" for name in found]
        text = "\n".join(["You can now call:", *lines])
        return Outcome(text, events=(LOADED.event(loaded[-MAX_LOADED:]),))

    def _best(self, query: str) -> list[str]:
        """Ranks the tools. A word counts more in a name, and less the more tools have it."""
        scores = dict.fromkeys(self._tools, 0.0)
        for word in set(re.findall(r"[^\W_]+", query.lower())):
            hits = {
                name: weight
                for name, tool in self._tools.items()
                if (weight := 2 * (word in name.lower()) + (word in tool.description.lower()))
            }
            for name, weight in hits.items():
                scores[name] += weight / len(hits)
        ranked = sorted(scores, key=lambda name: -scores[name])
        return [name for name in ranked[:MAX_MATCHES] if scores[name]]


def _index(names: Sequence[str]) -> str:
    """Lists the tools' names by server, and gives each server an equal share of the space."""
    servers: dict[str, list[str]] = {}
    for name in names:
        _, server, tool = name.split("__", 2)
        servers.setdefault(server, []).append(tool)
    share = MAX_INDEX_BYTES // len(servers)
    return "\n".join(
        f"mcp__{server}__: " + ", ".join(head("\n".join(tools), share).split())
        for server, tools in servers.items()
    )
