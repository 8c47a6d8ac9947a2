"""The model that every contestant talks to. It decodes no request, so that it stays cheap."""

import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web

from treadle.testing import Turn
from treadle.testing.apis import api_at
from treadle.testing.apis.base import Api
from treadle.testing.server import BACKLOG
from treadle.testing.stream import encode

Reply = Callable[[bytes], Awaitable[Turn]]
Answer = Callable[[Api, web.BaseRequest], Awaitable[web.StreamResponse]]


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
    """Answer each request with what `reply` makes of its body."""

    async def answer(api: Api, request: web.BaseRequest) -> web.Response:
        body = await request.content.read()
        server.arrivals.append(Arrival(time.monotonic(), len(body)))
        if b'"stream"' not in body:
            return _whole(await reply(body))
        frames = encode(api, await reply(body), body)
        return web.Response(body=b"".join(frames), content_type="text/event-stream")

    async with listen(answer) as url:
        yield (server := Server(url))


@asynccontextmanager
async def listen(answer: Answer) -> AsyncIterator[str]:
    """Hands `answer` each request to a model's API on loopback, and gives the base URL."""

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        if (api := api_at(request.path)) is None:
            raise web.HTTPNotFound
        return await answer(api, request)

    listener = socket.create_server(("127.0.0.1", 0))
    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True, access_log=None))
    await runner.setup()
    await web.SockSite(runner, listener, backlog=BACKLOG).start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    finally:
        await runner.cleanup()
