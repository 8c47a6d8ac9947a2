"""A configured server, which is started when it is needed and again after it has died."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from treadle.core.errors import ToolError, UsageError
from treadle.core.masks import redact
from treadle.mcp.catalog import (
    Catalog,
    Disconnected,
    Notification,
    TimedOut,
    Unanswered,
    Unavailable,
)
from treadle.models.keys import MIN_SECRET_CHARS
from treadle.settings.mcp import McpServer

if TYPE_CHECKING:
    from mcp.client.oauth import AuthorizationHandler

    from treadle.mcp.connection import McpConnection
    from treadle.mcp.oauth import OpenUrl

T = TypeVar("T")
Listener = Callable[[Notification], None]

# A server that hung at its start is left alone this long, or every session would wait for it.
HUNG_REST_SECONDS = 120
RECONNECT_SECONDS = 5
SECRET_NAME = re.compile("(key|token|secret|password|authorization|cookie)$", re.IGNORECASE)
# A shorter value may be a word such as "postgres", and redacting it would mangle ordinary files.
MIN_CONFIGURED_SECRET_CHARS = 16


class ServerHandle:
    def __init__(
        self, name: str, definition: McpServer, env: Mapping[str, str], home: Path
    ) -> None:
        self.name = name
        self.definition = definition
        self.env = env
        self.home = home
        # Set only while a user is signing in.
        self.ask: AuthorizationHandler | None = None
        # As of the last connection that started.
        self.catalog = Catalog()
        self._link: McpConnection | None = None
        self._links: set[McpConnection] = set()
        self._rest_until = 0.0
        self._stale = False
        self._listeners: list[Listener] = []
        self._secrets: set[str] = set()
        self.keep_secret(definition.client_secret)
        for key, value in (*definition.env.items(), *definition.headers.items()):
            if SECRET_NAME.search(key) and len(value) >= MIN_CONFIGURED_SECRET_CHARS:
                self.keep_secret(value.removeprefix("Bearer "))

    def keep_secret(self, *values: str | None) -> None:
        self._secrets |= {value for value in values if value and len(value) >= MIN_SECRET_CHARS}

    def clean(self, text: str) -> str:
        return redact(text, self._secrets)

    async def link(self) -> "McpConnection":
        """Returns a live connection, or raises `Unavailable`.

        Callers share one start, which goes on if they are cancelled.
        """
        if self._link is None:
            await asyncio.to_thread(import_module, "treadle.mcp.connection")
        if self._link is None or not (self._link.alive or time.monotonic() < self._rest_until):
            self._link = self._start()
        link = self._link
        await link.started()
        self.catalog = link.catalog
        return link

    async def request(self, send: Callable[["McpConnection"], Awaitable[T]]) -> T:
        """Sends a request. One that met a dead connection never arrived, so a new one takes it."""
        try:
            return await send(await self.link())
        except Disconnected:
            return await send(await self.link())

    async def catch_up(self) -> None:
        """Lists the tools again if the server has said that they changed."""
        if self._stale and self._link and self._link.alive:
            self._stale = False
            with suppress(ToolError, TimeoutError):
                async with asyncio.timeout(self.definition.start_timeout):
                    await (await self.link()).refresh()
                self.catalog = self._link.catalog

    async def watch(self, listener: Listener, resources: Sequence[str] = ()) -> None:
        """Until cancelled, keeps the server up and tells `listener` of each notification.

        That includes changes to `resources`. What happens while the server is down is missed.
        """
        self._listeners.append(listener)
        try:
            while True:
                with suppress(Unavailable, Unanswered):
                    link = await self.link()
                    await (link.listen(resources) if resources else asyncio.wait([link.task]))
                await asyncio.sleep(RECONNECT_SECONDS)
        finally:
            self._listeners.remove(listener)

    async def sign_in(self, open_url: "OpenUrl | None" = None) -> None:
        """Has the user sign in, by default in the system's browser. A run never does."""
        from treadle.mcp.oauth import sign_in

        async def connect(ask: "AuthorizationHandler") -> None:
            self.ask = ask
            try:
                await self.link()
            finally:
                await self.close()

        if self.definition.grant_type == "client_credentials":
            raise UsageError(f"{self.name} uses client credentials, so nobody has to sign in")
        await sign_in(self.definition, self.home, connect, open_url)

    def notify(self, notification: Notification) -> None:
        self._stale |= notification.method == "notifications/tools/list_changed"
        for listener in self._listeners:
            asyncio.get_running_loop().call_soon(listener, notification)

    async def close(self) -> None:
        for link in self._links:
            link.end()
        if self._links:
            await asyncio.wait([link.task for link in self._links])

    def _start(self) -> "McpConnection":
        from treadle.mcp.connection import McpConnection

        def ended(_: object) -> None:
            self._links.discard(link)
            if isinstance(link.failure, TimedOut):
                self._rest_until = time.monotonic() + HUNG_REST_SECONDS

        self._links.add(link := McpConnection(self))
        link.task.add_done_callback(ended)
        return link
