"""One bounded GET, which can be kept from private addresses."""

import asyncio
import socket
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

from treadle.core.errors import ToolError, UsageError
from treadle.util.urls import proxy_for

MAX_SECONDS = 30
MAX_BODY_BYTES = 2_000_000
# A gateway takes these to the IPv4 address in their last four bytes.
NAT64 = IPv6Network("64:ff9b::/96")


class PrivateAddress(ToolError):
    """The host leads to a private address, and no connection to it was made."""


class Download(NamedTuple):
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
) -> Download:
    """Gets a URL, and follows no redirect. Unless `private`, it connects to no private address."""
    from treadle.util import http

    parts, refused = urlsplit(url), []

    def may_connect(address: str) -> bool:
        if is_refused := not private and is_private(address):
            refused.append(address)
        return not is_refused

    try:
        proxy = proxy_for(parts, env)
        async with asyncio.timeout(MAX_SECONDS):
            if proxy and not private:
                await _check_by_name(parts.hostname or "")
            async with http.request(
                url,
                headers,
                proxy=proxy,
                limit=MAX_BODY_BYTES + 1,
                addresses=() if proxy else await _look_up(parts.hostname or ""),
                may_connect=None if proxy else may_connect,
            ) as response:
                body = await response.read_all()
                return _response(response.status, response.head()[1], body)
    except TimeoutError:
        raise ToolError(f"{parts.netloc} did not finish within {MAX_SECONDS} seconds.") from None
    except (OSError, ValueError, UsageError) as error:
        if refused:
            raise PrivateAddress(refused[0]) from None
        raise ToolError(f"The request to {parts.netloc} failed: {error}") from None


def _response(status: int, headers: Mapping[str, str], body: bytes) -> Download:
    from email.message import Message

    kind = Message()
    kind["Content-Type"] = headers.get("content-type") or "application/octet-stream"
    return Download(
        status,
        headers.get("location") if 300 <= status < 400 else None,
        kind.get_content_type(),
        kind.get_content_charset(),
        body[:MAX_BODY_BYTES],
        len(body) > MAX_BODY_BYTES,
    )


async def _look_up(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [str(address) for *_, (address, *_) in found]


async def _check_by_name(host: str) -> None:
    """Refuses a name with a private address. Behind a proxy, only our look-up can be checked."""
    with suppress(socket.gaierror):
        if address := next(filter(is_private, await _look_up(host)), None):
            raise PrivateAddress(address)
