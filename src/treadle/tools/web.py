"""One bounded GET, which can be kept from private addresses."""

import asyncio
import socket
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from treadle.core.errors import ToolError, UsageError
from treadle.models.address import proxy_for

if TYPE_CHECKING:
    from aiohttp import ClientResponse

MAX_SECONDS = 30
MAX_BODY_BYTES = 2_000_000
# A gateway takes these to the IPv4 address in their last four bytes.
NAT64 = IPv6Network("64:ff9b::/96")


class PrivateAddress(ToolError):
    """The host leads to a private address, and no connection to it was made."""


class Response(NamedTuple):
    status: int
    location: str | None
    media_type: str
    charset: str | None
    body: bytes
    # The body goes on past the limit.
    cut: bool


def is_private(host: str) -> bool:
    """Whether a host, as it is written, is anywhere but the public internet. No look-up is made."""
    name = host.lower().rstrip(".")
    address: IPv4Address | IPv6Address
    try:
        # `inet_aton` also reads the older forms that the system accepts, such as 127.1.
        address = ip_address(name if ":" in name else socket.inet_aton(name))
    except (OSError, ValueError):
        return name.rpartition(".")[2] == "localhost"
    if isinstance(address, IPv6Address):
        if address in NAT64 or address.ipv4_mapped:
            address = IPv4Address(address.packed[-4:])
        elif address.is_site_local or address.is_reserved or address.sixtofour:
            return True
    return not address.is_global or address.is_multicast


async def get(
    url: str, env: Mapping[str, str], *, private: bool, headers: Mapping[str, str]
) -> Response:
    """Follows no redirect. Unless `private`, each address is checked as it is connected to."""
    import aiohttp

    parts = urlsplit(url)
    refused: list[str] = []

    def checked_socket(info: tuple[Any, ...]) -> socket.socket:
        family, kind, protocol, _, (address, *_) = info
        if not (private or proxy) and is_private(address):
            refused.append(address)
            raise PermissionError
        return socket.socket(family, kind, protocol)

    try:
        proxy = proxy_for(parts, env)
        async with asyncio.timeout(MAX_SECONDS):
            if proxy and not private:
                await _check_by_name(parts.hostname or "")
            connector = aiohttp.TCPConnector(socket_factory=checked_socket)
            sent = {"User-Agent": "treadle", **headers}
            async with (
                aiohttp.ClientSession(connector=connector, headers=sent) as client,
                client.get(url, proxy=proxy, allow_redirects=False) as response,
            ):
                return await _read(response)
    except TimeoutError:
        raise ToolError(f"{parts.netloc} did not finish within {MAX_SECONDS} seconds.") from None
    except (aiohttp.ClientError, OSError, ValueError, UsageError) as error:
        if refused:
            raise PrivateAddress(refused[0]) from None
        # The message of this one holds the proxy's URL, password included.
        reason = "the proxy refused" if isinstance(error, aiohttp.ClientHttpProxyError) else error
        raise ToolError(f"The request to {parts.netloc} failed: {reason}") from None


async def _read(response: "ClientResponse") -> Response:
    body = bytearray()
    while len(body) <= MAX_BODY_BYTES and (piece := await response.content.readany()):
        body += piece
    return Response(
        response.status,
        response.headers.get("Location") if 300 <= response.status < 400 else None,
        response.content_type,
        response.charset,
        bytes(body[:MAX_BODY_BYTES]),
        len(body) > MAX_BODY_BYTES,
    )


async def _check_by_name(host: str) -> None:
    """A proxy makes the connection itself, so our own look-up is all that can be checked."""
    with suppress(socket.gaierror):
        for *_, (address, *_) in await asyncio.get_running_loop().getaddrinfo(host, None):
            if is_private(str(address)):
                raise PrivateAddress(str(address))
