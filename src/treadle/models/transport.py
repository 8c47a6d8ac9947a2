"""One exchange with a provider, over connections that every model shares."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from treadle.core.content import Value
from treadle.core.errors import ModelError
from treadle.models.apis.base import StreamParser
from treadle.models.faults import http_error

if TYPE_CHECKING:
    from treadle.models.connections import Connections, Response

# After its last event, a response has this long to end, so that the connection can be used again.
LINGER_SECONDS = 0.5
MAX_ERROR_BYTES = 64 * 1024


class Route(Value, frozen=True):
    url: str
    proxy: str | None
    stall_timeout: float


class Transport:
    def __init__(self, max_requests: int) -> None:
        # Each request in flight is one open file.
        self.slots = asyncio.Semaphore(max_requests)
        self._max_requests = max_requests
        self._connections: Connections | None = None

    async def post(
        self,
        route: Route,
        headers: dict[str, str],
        body: bytes,
        parser: StreamParser,
        on_response: Callable[[], None],
    ) -> None:
        """Send the body and feed the response to the parser. Any failure is a `ModelError`."""
        seconds = route.stall_timeout
        try:
            with self._open().post(route.url, route.proxy, headers, body) as response:
                async with asyncio.timeout(seconds) as stall:
                    piece = await response.read()
                    on_response()
                    await _receive(response, piece, parser, stall, seconds)
        except TimeoutError:
            if not parser.done:
                hint = "If the model is only slow, raise its provider's `stall_timeout`."
                raise ModelError("transient", f"silent for {seconds:g} s", hint) from None

    async def close(self) -> None:
        if self._connections:
            await self._connections.close()
            self._connections = None

    def _open(self) -> "Connections":
        if self._connections is None:
            from treadle.models.connections import Connections

            self._connections = Connections(self._max_requests)
        return self._connections


async def _receive(
    response: "Response", piece: bytes, parser: StreamParser, stall: asyncio.Timeout, seconds: float
) -> None:
    # The body tells a stream from a document, as gateways get the content type wrong.
    if response.status != 200 or piece.lstrip().startswith((b"{", b"[", b"<")):
        raise await _failure(response, piece)
    clock = asyncio.get_running_loop().time
    while piece:
        parser.feed(piece)
        if not response.transfer.done():
            stall.reschedule(clock() + (LINGER_SECONDS if parser.done else seconds))
        try:
            piece = await response.read()
        except ModelError:
            if not parser.done:
                raise
            return


async def _failure(response: "Response", body: bytes) -> ModelError:
    # The status says what went wrong, even if the body is cut.
    with suppress(ModelError):
        while len(body) < MAX_ERROR_BYTES and (piece := await response.read()):
            body += piece
    text = body[:MAX_ERROR_BYTES].decode(errors="replace")
    reason, headers = response.head()
    return http_error(response.status, headers, text or reason)
