"""A conversation as the runtime would keep it, and a server that sends exactly the given bytes."""

import asyncio
import json
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import RawTestServer
from msgspec.structs import replace

from treadle.core.content import ToolCall, ToolSpec
from treadle.core.events import Message, ToolResult
from treadle.core.live import Fragment, Retrying
from treadle.models.apis import APIS
from treadle.models.encoded_history import EncodedHistory
from treadle.models.profiles import Quirks
from treadle.models.request import ModelRequest

BASH = ToolSpec("bash", "Run.", {"type": "object", "properties": {"command": {"type": "string"}}})


class Talk:
    def __init__(self, model, prompt="go"):
        self.model = model
        self.history = [Message(prompt)]
        self.shown = []

    async def step(self, **options):
        """Ask for a reply, and answer each of its calls."""
        request = ModelRequest("Be brief.", [BASH], self.history, **options)
        reply = await self.model.complete(request, self.shown.append)
        parts = [
            replace(part, id=f"c{len(self.history)}.{n}") if isinstance(part, ToolCall) else part
            for n, part in enumerate(reply.parts)
        ]
        reply = replace(reply, parts=tuple(parts))
        self.history += [reply, *(ToolResult(call.id, f"ran {call.id}") for call in reply.calls)]
        return reply

    @property
    def retries(self):
        return [event for event in self.shown if isinstance(event, Retrying)]


def streamed(shown, kind):
    return "".join(each.text for each in shown if isinstance(each, Fragment) and each.kind == kind)


def parse(api, pieces, shown=None):
    parser = APIS[api].parser((shown if shown is not None else []).append)
    for piece in pieces:
        parser.feed(piece)
    return parser.finish("own/m")


def transcript(api, model="m", quirks=None):
    return EncodedHistory("own/m", APIS[api](model, quirks or Quirks()))


def body(api, history, *, model="m", quirks=None, **options):
    request = ModelRequest("Be brief.", [BASH], history, **options)
    return json.loads(transcript(api, model, quirks).body(request).decode())


def sse(*events):
    lines = (each if isinstance(each, str) else json.dumps(each) for each in events)
    return "".join(f"data: {line}\n\n" for line in lines).encode()


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def piece(arguments, name=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


HELLO = sse(delta("stop", content="hello"), "[DONE]")


@asynccontextmanager
async def serving(*answers):
    """Answers in turn with bytes, a response or a handler. The last answer is repeated."""
    requests = []

    async def handle(request):
        await request.read()
        answer = answers[min(len(requests), len(answers) - 1)]
        requests.append(request)
        if isinstance(answer, bytes):
            return web.Response(body=answer, content_type="text/event-stream")
        return answer if isinstance(answer, web.Response) else await answer(request)

    async with RawTestServer(handle) as server:
        server.url, server.requests = str(server.make_url("/v1")), requests
        yield server


def dripping(*pieces, then_hang=False):
    async def handle(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for each in pieces:
            await response.write(each)
            await asyncio.sleep(0)
        if then_hang:
            await asyncio.Event().wait()
        return response

    return handle


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)
