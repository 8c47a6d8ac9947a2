"""The `[mcp.NAME]` tables."""

from treadle.core.content import Value


class McpServer(Value, frozen=True):
    pass
