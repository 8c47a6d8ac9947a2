"""One exchange with a provider, over connections that every model shares."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from treadle.core.content import Value
from treadle.core.errors import ModelError
from treadle.models.apis.base import StreamParser
from treadle.models.errors import Unreachable, http_error

if TYPE_CHECKING:
    from treadle.util.http import Client, Response

# After its last event, a response has this long to end, so that the connection can be used again.
LINGER_SECONDS = 0.5
MAX_ERROR_BYTES = 64 * 1024
HEADERS = {"content-type": "application/json"}
# What to do when no connection was made, by its cause.
HINTS = {
    "proxy": "Check the proxy's URL and password in HTTPS_PROXY.",
    "certificate": "If a proxy signs with its own authority, set SSL_CERT_FILE to its certificate.",
    "hung up": "Check the base URL and any proxy.",
    "unreachable": "Check the base URL and any proxy, and that the server is running.",
}


class Endpoint(Value, frozen=True):
    url: str
    proxy: str | None
    stall_timeout: float


class Transport:
    def __init__(self, max_requests: int) -> None:
        # Each request in flight is one open file.
        self.slots = asyncio.Semaphore(max_requests)
        self._max_requests = max_requests
        self._client: Client | None = None

    async def post(
        self,
        route: Endpoint,
        headers: dict[str, str],
        body: bytes,
        parser: StreamParser,
        on_response: Callable[[], None],
    ) -> None:
        """Sends the body and feeds the response to the parser. Any failure is a `ModelError`."""
        from treadle.util.http import Client, HttpError

        self._client = self._client or Client(self._max_requests)
        seconds = route.stall_timeout
        try:
            with self._client.send(route.url, route.proxy, HEADERS | headers, body) as response:
                async with asyncio.timeout(seconds) as stall:
                    piece = await response.read()
                    on_response()
                    await _receive(response, piece, parser, stall, seconds)
        except TimeoutError:
            if not parser.done:
                hint = "If the model is only slow, raise its provider's `stall_timeout`."
                raise ModelError("transient", f"silent for {seconds:g} s", hint) from None
        except HttpError as error:
            if error.cause in HINTS:
                raise Unreachable("transient", str(error), HINTS[error.cause]) from None
            if not parser.done:
                raise ModelError("transient", str(error)) from None

    async def close(self) -> None:
        if self._client:
            await self._client.close()
            self._client = None


async def _receive(
    response: "Response", piece: bytes, parser: StreamParser, stall: asyncio.Timeout, seconds: float
) -> None:
    # The body tells a stream from a document, as gateways get the content type wrong.
    if response.status != 200 or piece.lstrip().startswith((b"{", b"[", b"<")):
        raise await _failure(response, piece)
    clock = asyncio.get_running_loop().time
    while piece:
        parser.feed(piece)
        if parser.cut:
            # Hanging up is the one way to stop the model.
            return
        if not response.transfer.done():
            stall.reschedule(clock() + (LINGER_SECONDS if parser.done else seconds))
        piece = await response.read()


async def _failure(response: "Response", body: bytes) -> ModelError:
    # The status says what went wrong, even if the body is cut.
    with suppress(OSError):
        while len(body) < MAX_ERROR_BYTES and (piece := await response.read()):
            body += piece
    text = body[:MAX_ERROR_BYTES].decode(errors="replace")
    reason, headers = response.head()
    return http_error(response.status, headers, text or reason)
