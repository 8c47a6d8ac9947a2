"""The servers that a runner's sessions share. Get it with `runtime.shared(Pool)`."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from treadle.mcp.server import ServerHandle
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.resources import SharedResources
from treadle.settings.mcp import McpServer
from treadle.settings.project import project_root

# How long a server that nobody uses waits for the next run.
IDLE_SECONDS = 300


def definition_of(name: str, environment: RunEnvironment, cwd: Path) -> McpServer:
    return environment.config.mcp[name].resolved(
        project_root(cwd), environment.env, environment.command_env
    )


class Pool:
    def __init__(self, runtime: SharedResources) -> None:
        self._home = runtime.home
        self._servers: dict[str, ServerHandle] = {}
        self._users: Counter[str] = Counter()
        self._idle: dict[str, asyncio.TimerHandle] = {}
        self._closing: set[asyncio.Task[None]] = set()

    @contextmanager
    def use(self, name: str, environment: RunEnvironment, cwd: Path) -> Iterator[ServerHandle]:
        """Yields one of the configured servers, which is not closed before the block ends."""
        definition = definition_of(name, environment, cwd)
        key = repr((name, definition, sorted(environment.command_env.items())))
        if timer := self._idle.pop(key, None):
            timer.cancel()
        if key not in self._servers:
            self._retire_versions_of(name, definition)
            self._servers[key] = ServerHandle(name, definition, environment.command_env, self._home)
        self._users[key] += 1
        try:
            yield self._servers[key]
        finally:
            self._users[key] -= 1
            if not self._users[key]:
                loop = asyncio.get_running_loop()
                self._idle[key] = loop.call_later(IDLE_SECONDS, self._retire, key)

    async def close(self) -> None:
        for key in list(self._servers):
            self._retire(key)
        await asyncio.gather(*self._closing)

    def _retire_versions_of(self, name: str, definition: McpServer) -> None:
        """Closes idle servers of an earlier definition, which may hold a port that this needs."""
        for key in list(self._idle):
            old = self._servers[key]
            if (old.name, old.definition.cwd) == (name, definition.cwd):
                self._retire(key)

    def _retire(self, key: str) -> None:
        if timer := self._idle.pop(key, None):
            timer.cancel()
        del self._users[key]
        self._closing.add(task := asyncio.create_task(self._servers.pop(key).close()))
        task.add_done_callback(self._closing.discard)
