"""The scripted model's HTTP server, on a thread and an event loop of its own."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Self

from aiohttp import web

from treadle.testing.apis import api_at, chat, gemini
from treadle.testing.apis.base import MODEL, Api, Envelope
from treadle.testing.blocks import chain
from treadle.testing.caching import PromptCache
from treadle.testing.request import Refusal, Request, check_history, json_object
from treadle.testing.script import Entry, Responder, Script
from treadle.testing.signatures import sign
from treadle.testing.stream import frames_of, id_of, tokens_sent, tokens_written
from treadle.testing.turns import Failure, TokenCounts, Turn

BACKLOG = 1024
SHUTDOWN_SECONDS = 0.01


class ScriptedModel:
    """A model that says what a test tells it to. It serves at `url` inside a `with` block."""

    name = f"openai-chat/{MODEL}"
    url: str

    def __init__(self, *, context_window: int | None = None, signs: bool = False) -> None:
        """With `signs`, every reply carries signed reasoning, whatever the model and the API."""
        self.context_window = context_window
        self.signs = signs
        self._cache = PromptCache()
        self.requests: list[Request] = []
        self.refusals: list[str] = []
        self._scripts = {"": Script("")}

    def script(self, *entries: Entry, when: str = "") -> None:
        """Add replies for the conversations whose first user message contains `when`."""
        self._scripts.setdefault(when, Script(when)).extend(entries)

    def respond(self, function: Responder, *, when: str = "") -> None:
        """Let a function answer every request for which the script has no entry."""
        self._scripts.setdefault(when, Script(when)).responder = function

    @property
    def last_tool_result(self) -> str:
        """The text of the newest tool result that any request carried."""
        for request in reversed(self.requests):
            if results := request.tool_results:
                return results[-1]
        raise LookupError("no request has carried a tool result")

    @property
    def refused(self) -> list[Request]:
        """The requests that were refused. Each has the reason in `outcome.refusal`."""
        return [request for request in self.requests if request.outcome.refusal]

    def __enter__(self) -> Self:
        # The socket listens before the thread starts, so there is no readiness to wait for.
        listener = socket.create_server(("127.0.0.1", 0), backlog=BACKLOG)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        self._closing: Future[None] = Future()
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._serve(listener)], name="scripted-model", daemon=True
        )
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing.set_result(None)
        self._thread.join()

    async def _serve(self, listener: socket.socket) -> None:
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=SHUTDOWN_SECONDS)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=BACKLOG).start()
        await asyncio.wrap_future(self._closing)
        await runner.cleanup()

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        api = api_at(http.path)
        if api is None:
            self.refusals.append(reason := f"no API is served at {http.path}")
            return web.json_response(chat.error(404, reason, None), status=404)
        raw = await http.content.read()
        request = None
        try:
            request = _parse(api, http, raw)
            self.requests.append(request)
            self._check(api, request, raw)
            answer = await self._answer(request)
        except Refusal as refusal:
            self.refusals.append(str(refusal))
            if request:
                request.outcome.refusal = str(refusal)
            body = api.error(refusal.status, refusal.said, refusal.code)
            return web.json_response(body, status=refusal.status)
        if isinstance(answer, Failure):
            body = api.error(answer.status, answer.message, answer.code)
            return web.json_response(body, status=answer.status, headers=answer.headers)
        return await _send(http, answer, self._reply(api, request, answer, raw))

    def _check(self, api: Api, request: Request, raw: bytes) -> None:
        if len(raw) > api.max_bytes:
            status, reason = api.too_large
            raise Refusal(reason, status=status)
        check_history(request.messages, api.history_wording)
        with _well_formed(api):
            api.check(request)
        tokens = tokens_sent(request, raw)
        if self.context_window is not None and tokens > self.context_window:
            reason = api.overflow.format(tokens=tokens, window=self.context_window)
            raise Refusal(reason, code="context_length_exceeded")

    def _reply(self, api: Api, request: Request, turn: Turn, raw: bytes) -> list[bytes]:
        tokens = tokens_sent(request, raw)
        cached = self._cache.use(request, tokens)
        request.outcome.usage = usage = turn.usage or TokenCounts(
            tokens, tokens_written(turn), *cached
        )
        turn = self._shown(api, request, turn)
        signature = sign(request, turn.reasoning if api.signs_text else "") if turn.signed else ""
        return frames_of(api, turn, Envelope(id_of(raw), usage, signature, request))

    def _shown(self, api: Api, request: Request, turn: Turn) -> Turn:
        if not (turn.text or turn.reasoning or turn.calls):
            return turn
        if request.traits.thinks:
            return api.shown(request, turn)
        can_sign = api is not chat.API or request.traits.vendor == "anthropic"
        return replace(turn, signed=self.signs or (can_sign and bool(turn.reasoning)))

    async def _answer(self, request: Request) -> Turn | Failure:
        when = max((when for when in list(self._scripts) if when in request.first), key=len)
        script = self._scripts[when]
        entry = script.take(request.step)
        answer = await _consult(entry, request) if callable(entry) else entry
        return script.spend_cut(answer, request.step) if isinstance(answer, Turn) else answer


def _parse(api: Api, http: web.BaseRequest, raw: bytes) -> Request:
    body = json_object(raw)
    if body is None:
        raise Refusal("the body is not a JSON object in valid UTF-8")
    if api is not gemini.API and not body.get("stream"):
        raise Refusal('the scripted model only streams: send "stream": true')
    with _well_formed(api):
        prompt = api.read(body)
        return Request(api.name, http.path, http.headers, body, *prompt, [*chain(api.pieces(body))])


@contextmanager
def _well_formed(api: Api) -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise Refusal(f"the body is not a {api.name} request: {error!r}") from error


async def _consult(function: Responder, request: Request) -> Turn | Failure:
    """Call a test's function on a daemon thread: any number may block, even past the test."""
    outcome: Future[Turn | Failure] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            answer = function(request)
            if not isinstance(answer, Turn | Failure):
                raise TypeError(f"it returned {answer!r}, not a turn")
            outcome.set_result(answer)
        except BaseException as error:
            outcome.set_exception(Refusal(f"the script's function failed: {error!r}"))

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)


async def _send(http: web.BaseRequest, turn: Turn, frames: list[bytes]) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    # Tests kill their clients at any instant, so a reply that nobody reads is no fault.
    with suppress(ConnectionError):
        await response.prepare(http)
        await asyncio.sleep(turn.delay)
        for frame in frames:
            await response.write(frame)
    if turn.cut == "abruptly" and http.transport:
        http.transport.close()
    return response
