"""What connects a run to things outside Treadle: MCP servers, hooks, plug-ins and the web."""
