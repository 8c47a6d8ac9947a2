"""One connection to a server, from its start to its end. The SDK's types and errors stop here."""

import asyncio
import logging
import math
import warnings
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol

import anyio
import msgspec
from mcp import Client, types
from mcp.client import MCPMessage, SendNext
from mcp.client.oauth import (
    AuthorizationHandler,
    AuthorizationRequiredError,
    OAuthError,
    PreRegistrationRequiredError,
    UserAuth,
)
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared import exceptions as errors

from treadle.core.errors import ToolError
from treadle.core.text import one_line
from treadle.mcp import catalog
from treadle.mcp.catalog import Catalog, Json, Notification, RemoteTool, parameters_from
from treadle.mcp.oauth import auth_for
from treadle.mcp.transports import open_transport
from treadle.settings.mcp import McpServer

MAX_PAGES = 100
CLOSE_SECONDS = 2
MAX_REASON_CHARS = 300
# The SDK's own words for a request that never left, and for an HTTP error with no answer in it.
POST_FAILED = "HTTP request failed"
NEVER_SENT = (f"{POST_FAILED}: ConnectError", f"{POST_FAILED}: ConnectTimeout")
HTTP_ERROR = "Server returned"
LISTS: dict[str, tuple[str, str]] = {
    "tools": ("list_tools", "tools"),
    "prompts": ("list_prompts", "prompts"),
    "resources": ("list_resources", "resources"),
    "templates": ("list_resource_templates", "resourceTemplates"),
}

# With no handler, Python would print the SDK's tracebacks over the user's terminal.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())
# Servers of earlier protocol versions know only the deprecated requests.
warnings.filterwarnings("ignore", category=errors.MCPDeprecationWarning)


class ConnectionOwner(Protocol):
    """What a connection needs of the `ServerHandle` that starts it."""

    name: str
    definition: McpServer
    env: Mapping[str, str]
    home: Path
    ask: AuthorizationHandler | None

    def clean(self, text: str) -> str: ...
    def keep_secret(self, *values: str | None) -> None: ...
    def notify(self, notification: Notification) -> None: ...


class McpConnection:
    """A connection to a server, on which any task may send requests.

    One task enters and leaves the SDK's contexts, as it demands.
    """

    def __init__(self, server: ConnectionOwner) -> None:
        self.catalog = Catalog()
        # Why it is of no more use.
        self.failure: ToolError | None = None
        self._server = server
        self._client: Client
        self._auth: UserAuth | None = None
        self._stderr = bytearray()
        self._left_out: dict[str, str] = {}
        self._scope = anyio.CancelScope()
        self._started = asyncio.Event()
        self._ended = asyncio.Event()
        self.task = asyncio.create_task(self._hold())

    @property
    def alive(self) -> bool:
        return not self._ended.is_set()

    async def started(self) -> None:
        await self._started.wait()
        if self.failure:
            raise catalog.Unavailable(self.failure.message, self.failure.hint)

    def end(self) -> None:
        """Ends the connection. A server that has started gets a moment to hear of it."""
        if self.alive:
            self._ended.set()
            grace = CLOSE_SECONDS if self._started.is_set() else 0
            self._scope.deadline = anyio.current_time() + grace

    async def call(self, tool: str, arguments: Json, show: Callable[[str], None]) -> Json:
        async def progress(progress: float, total: float | None, message: str | None) -> None:
            if message:
                show(one_line(self._server.clean(message)) + "\n")

        return await self._ask(lambda: self._client.call_tool(tool, arguments, None, progress))

    async def read(self, uri: str) -> Json:
        return await self._ask(lambda: self._client.read_resource(uri))

    async def prompt(self, name: str, arguments: dict[str, str]) -> Json:
        return await self._ask(lambda: self._client.get_prompt(name, arguments))

    async def listed(self, kind: str) -> list[Json]:
        """Every page of one of `LISTS`. An item that a later page repeats counts once."""
        method, key = LISTS[kind]
        items: dict[str, Json] = {}
        cursors: list[str | None] = [None]
        for _ in range(MAX_PAGES):
            page = await self._ask(lambda: getattr(self._client, method)(cursor=cursors[-1]))
            items |= {item.get("uri", item["name"]): item for item in page[key]}
            if (cursor := page.get("nextCursor") or None) in cursors:
                break
            cursors.append(cursor)
        return list(items.values())

    async def refresh(self) -> None:
        offered, self._left_out = self._client.server_capabilities, {}
        tools = await self.listed("tools") if offered.tools else []
        self.catalog = Catalog(
            msgspec.convert(tools, tuple[RemoteTool, ...]),
            dict(self._left_out),
            self._client.instructions or "",
            has_resources=bool(offered.resources),
            has_prompts=bool(offered.prompts),
        )

    async def listen(self, resources: Sequence[str] = ()) -> None:
        """Has the server tell of changes, until the connection or the subscription ends."""
        try:
            async with self._client.listen(
                tools_list_changed=not resources, resource_subscriptions=resources
            ) as changes:
                async for _ in changes:
                    pass
        except ListenNotSupportedError:
            for uri in resources:
                await self._ask(partial(self._client.subscribe_resource, uri))
            await self._ended.wait()
        except (SubscriptionLost, errors.MCPError):
            return

    async def _hold(self) -> None:
        server, seconds = self._server, self._server.definition.start_timeout
        failure: ToolError = catalog.TimedOut(f"it did not start within {seconds:g} s")
        if self.alive and not server.ask:
            self._scope.deadline = anyio.current_time() + seconds
        try:
            with self._scope:
                await self._serve()
        except Exception as error:
            failure = self._explained(error)
        finally:
            if not self._started.is_set():
                self.failure = type(failure)(failure.message, failure.hint or self._clue())
            self._ended.set()
            self._started.set()

    def _clue(self) -> str:
        said = self._server.clean(self._stderr.decode(errors="replace")).strip()
        if said:
            return f"It printed: {one_line(said[-MAX_REASON_CHARS:], MAX_REASON_CHARS)}"
        return f"Check its {'url and headers' if self._server.definition.url else 'command'}."

    async def _serve(self) -> None:
        server, definition = self._server, self._server.definition
        self._auth = auth_for(definition, server.home, server.ask)
        client = Client(
            open_transport(definition, server.env, self._auth, self._stderr, self._ended.set),
            client_info=types.Implementation(name="treadle", version=version("treadle")),
            mode="legacy" if definition.transport == "sse" else "auto",
            message_handler=self._heard,
            middleware=[self._adapt_tools],
            read_timeout_seconds=definition.call_timeout,
            validate_tool_results=False,
            cache=None,
        )
        async with client as self._client, anyio.create_task_group() as group:
            await self.refresh()
            if (tools := client.server_capabilities.tools) and tools.list_changed:
                group.start_soon(self.listen)
            self._scope.deadline = math.inf
            self._started.set()
            await self._ended.wait()
            group.cancel_scope.cancel()

    async def _adapt_tools(self, message: MCPMessage[Any], call_next: SendNext) -> Json:
        """Adapts the listed tools before the SDK's check, which refuses a whole list over one."""
        result = await call_next(message)
        if message.method != "tools/list":
            return result
        usable = []
        for tool in result["tools"]:
            try:
                adapted = tool | {"inputSchema": parameters_from(tool.get("inputSchema") or {})}
                adapted.pop("outputSchema", None)
                usable.append(_plain(types.Tool.model_validate(adapted)))
            except ValueError as error:
                self._left_out[str(tool.get("name"))] = str(error)
        return result | {"tools": usable}

    async def _heard(self, message: Any) -> None:
        if isinstance(message, types.ServerNotification):
            self._server.notify(msgspec.convert(_plain(message), Notification))

    async def _ask(self, request: Callable[[], Awaitable[Any]]) -> Json:
        if not self.alive:
            raise catalog.Disconnected("it has exited")
        try:
            return _plain(await request())
        except Exception as error:
            explained = self._explained(error)
            # Over HTTP one request can be lost while others go on.
            if isinstance(explained, catalog.Disconnected):
                self.end()
            raise explained from None
        finally:
            await self._mask_tokens()

    async def _mask_tokens(self) -> None:
        with suppress(OAuthError):
            if self._auth and (tokens := await self._auth.get_tokens()):
                self._server.keep_secret(tokens.access_token, tokens.refresh_token)

    def _explained(self, error: BaseException) -> ToolError:
        """Turns an error into ours. What is not known to be refused or answered is unanswered."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        text = one_line(self._server.clean(str(error) or repr(error)), MAX_REASON_CHARS)
        match error:
            case ToolError():
                return error
            case errors.MCPError(__cause__=OAuthError() as cause) if text.startswith(POST_FAILED):
                return self._explained(cause)
            case AuthorizationRequiredError():
                hint = f"The user can run `treadle mcp login {self._server.name}`."
                return catalog.Unavailable(f"it wants the user to sign in ({text})", hint)
            case PreRegistrationRequiredError():
                hint = f"Register one with {error.issuer}, and set issuer and client_id."
                return catalog.Unavailable("it does not let clients register themselves", hint)
            case OAuthError():
                return catalog.Unavailable(text)
            case errors.SessionNotFoundError():
                return catalog.Disconnected("it has forgotten this session")
            case errors.ConnectionClosedError() if text in NEVER_SENT:
                return catalog.Disconnected("nothing answers at its address")
            case errors.ConnectionClosedError():
                return catalog.Unanswered("the connection ended before it answered")
            case errors.RequestTimeoutError():
                seconds = self._server.definition.call_timeout
                return catalog.TimedOut(f"it did not answer within {seconds:g} s")
            case errors.MCPError() if not text.startswith(HTTP_ERROR):
                return ToolError(text)
        return catalog.Unanswered(text)


def _plain(model: Any) -> Json:
    dumped: Json = model.model_dump(mode="json", by_alias=True, exclude_none=True)
    return dumped
