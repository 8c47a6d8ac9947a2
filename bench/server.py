"""The model that every contestant talks to. It decodes no request, so that it stays cheap."""

import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web

from treadle.testing import Turn
from treadle.testing.apis import api_at
from treadle.testing.server import BACKLOG
from treadle.testing.stream import encode

Reply = Callable[[bytes], Awaitable[Turn]]


@dataclass(frozen=True)
class Arrival:
    time: float
    size: int


@dataclass
class Server:
    url: str
    arrivals: list[Arrival] = field(default_factory=list)


def _whole(turn: Turn) -> web.Response:
    """A Chat Completions reply of text, for a contestant that does not stream."""
    choice = {"message": {"role": "assistant", "content": turn.text}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    return web.json_response({"choices": [choice], "usage": usage})


@asynccontextmanager
async def serve(reply: Reply) -> AsyncIterator[Server]:
    """Answer each request on loopback with what `reply` makes of its body."""
    listener = socket.create_server(("127.0.0.1", 0))
    server = Server(f"http://127.0.0.1:{listener.getsockname()[1]}/v1")

    async def handle(request: web.BaseRequest) -> web.Response:
        api = api_at(request.path)
        if api is None:
            raise web.HTTPNotFound
        body = await request.content.read()
        server.arrivals.append(Arrival(time.monotonic(), len(body)))
        if b'"stream"' not in body:
            return _whole(await reply(body))
        frames = encode(api, await reply(body), body)
        return web.Response(body=b"".join(frames), content_type="text/event-stream")

    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True, access_log=None))
    await runner.setup()
    await web.SockSite(runner, listener, backlog=BACKLOG).start()
    try:
        yield server
    finally:
        await runner.cleanup()
