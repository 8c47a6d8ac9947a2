"""The ways to reach a server. Each tells `ended` when it learns that the server has gone."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2  # noqa: TID251 (the SDK takes no other client)
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from treadle.settings.mcp import McpServer

STDERR_KEPT_BYTES = 4000
# Enough for several images in one result.
MAX_EVENT_BYTES = 32_000_000


def open_transport(
    server: McpServer,
    env: Mapping[str, str],
    auth: httpx2.Auth | None,
    stderr: bytearray,
    ended: Callable[[], None],
) -> AbstractAsyncContextManager[Any]:
    if server.command:
        process = StdioServerParameters(
            command=server.command, args=[*server.args], env={**env, **server.env}, cwd=server.cwd
        )
        return _watched(_stdio(process, stderr), ended)
    assert server.url
    if server.transport == "http":
        return _http(server.url, server, auth)
    events = sse_client(
        server.url,
        server.headers,
        server.start_timeout,
        server.call_timeout,
        auth=auth,
        max_sse_event_size=MAX_EVENT_BYTES,
    )
    return _watched(events, ended)


@asynccontextmanager
async def _stdio(process: StdioServerParameters, stderr: bytearray) -> AsyncIterator[Any]:
    """Runs a server. Its stderr is always drained, so that it fills neither a pipe nor a disk."""
    loop, (source, sink) = asyncio.get_running_loop(), os.pipe()
    os.set_blocking(source, False)

    def drain() -> None:
        with suppress(BlockingIOError):
            stderr[:] = (stderr + os.read(source, 1 << 16))[-STDERR_KEPT_BYTES:]

    loop.add_reader(source, drain)
    with open(sink, "w") as pipe:
        try:
            async with stdio_client(process, pipe) as streams:
                yield streams
        finally:
            drain()
            loop.remove_reader(source)
            os.close(source)


@asynccontextmanager
async def _http(url: str, server: McpServer, auth: httpx2.Auth | None) -> AsyncIterator[Any]:
    timeout = httpx2.Timeout(server.start_timeout, read=None)
    async with (
        httpx2.AsyncClient(headers=server.headers, auth=auth, timeout=timeout) as http,
        streamable_http_client(
            url,
            http_client=http,
            max_sse_event_size=MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


@asynccontextmanager
async def _watched(transport: Any, ended: Callable[[], None]) -> AsyncIterator[Any]:
    """Calls `ended` when the server dies, or the next call would look cut off by that death."""
    send, receive = anyio.create_memory_object_stream[Any]()

    async def relay() -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in read:
                await send.send(message)
        send.close()
        ended()

    with send, receive:
        async with transport as (read, write), anyio.create_task_group() as group:
            group.start_soon(relay)
            yield receive, write
            group.cancel_scope.cancel()
