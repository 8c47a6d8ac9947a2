"""One HTTP exchange with a provider, over connections that every model shares."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING

from treadle.core.content import Value
from treadle.core.errors import ModelError
from treadle.models.apis.base import StreamParser
from treadle.models.faults import http_error

if TYPE_CHECKING:
    import aiohttp

CONNECT_SECONDS = 30
# After its last event, a response has this long to end, so that the connection can be used again.
LINGER_SECONDS = 0.5
MAX_ERROR_BYTES = 64 * 1024
# Up to this size, copying a body's pieces together costs less than sending them one by one.
JOINED_BYTES = 256 * 1024


class Unreachable(ModelError):
    """No connection could be made."""


class Route(Value, frozen=True):
    url: str
    proxy: str | None
    stall_seconds: float


class Transport:
    def __init__(self, max_requests: int) -> None:
        # Each request in flight is one open file.
        self.slots = asyncio.Semaphore(max_requests)
        self._session: aiohttp.ClientSession | None = None

    async def post(
        self,
        route: Route,
        headers: dict[str, str],
        body: list[bytes],
        parser: StreamParser,
        on_response: Callable[[], None],
    ) -> None:
        """Send the body and feed the response to the parser. Any failure is a `ModelError`."""
        import aiohttp

        size = sum(map(len, body))
        try:
            async with (
                asyncio.timeout(route.stall_seconds) as stall,
                # A redirect would carry the key to a host that the user did not name.
                self._client().post(
                    route.url,
                    data=b"".join(body) if size <= JOINED_BYTES else _one_by_one(body),
                    headers=headers | {"Content-Length": str(size)},
                    proxy=route.proxy,
                    allow_redirects=False,
                ) as response,
            ):
                on_response()
                await _receive(response, parser, stall, route.stall_seconds)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            if not parser.done:
                raise _explain(error, route) from None

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    def _client(self) -> "aiohttp.ClientSession":
        import aiohttp

        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
                headers={"Content-Type": "application/json", "User-Agent": "treadle"},
            )
        return self._session


async def _one_by_one(pieces: list[bytes]) -> AsyncIterator[bytes]:
    for piece in pieces:
        yield piece


async def _receive(
    response: "aiohttp.ClientResponse", parser: StreamParser, stall: asyncio.Timeout, seconds: float
) -> None:
    clock = asyncio.get_running_loop().time
    piece = await response.content.readany()
    # The body tells a stream from a document, as gateways get the content type wrong.
    if response.status != 200 or piece.lstrip().startswith((b"{", b"[", b"<")):
        raise await _failure(response, piece)
    while piece:
        parser.feed(piece)
        if response.content.at_eof():
            return
        stall.reschedule(clock() + (LINGER_SECONDS if parser.done else seconds))
        piece = await response.content.readany()


async def _failure(response: "aiohttp.ClientResponse", body: bytes) -> ModelError:
    while len(body) < MAX_ERROR_BYTES and (piece := await response.content.readany()):
        body += piece
    text = body[:MAX_ERROR_BYTES].decode(errors="replace")
    headers = {name.lower(): value for name, value in response.headers.items()}
    return http_error(response.status, headers, text or response.reason or "")


def _explain(error: Exception, route: Route) -> ModelError:
    import aiohttp

    match error:
        case aiohttp.ClientHttpProxyError():
            hint = "Check the proxy's URL and password in HTTPS_PROXY."
            return Unreachable("transient", f"the proxy answered {error.status}", hint)
        case aiohttp.ClientConnectorCertificateError():
            hint = "If a proxy signs with its own authority, set SSL_CERT_FILE to its certificate."
            return Unreachable("transient", str(error), hint)
        case aiohttp.ClientConnectorError():
            refused = isinstance(error.os_error, ConnectionRefusedError)
            cause = "nothing is listening there" if refused else error.os_error
            hint = "Check the base URL and any proxy, and that the server is running."
            where = f"{error.host}:{error.port}"
            return Unreachable("transient", f"cannot connect to {where}: {cause}", hint)
        case aiohttp.ConnectionTimeoutError():
            return Unreachable("transient", f"no connection within {CONNECT_SECONDS} s")
        case TimeoutError():
            hint = "If the model is only slow, raise the provider's `stall_seconds` in the config."
            return ModelError("transient", f"silent for {route.stall_seconds:g} s", hint)
    return ModelError("transient", f"the connection broke ({type(error).__name__})")
