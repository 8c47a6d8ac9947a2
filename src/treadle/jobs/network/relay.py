"""Carries one connection: reads a proxy request, opens the way onward, and copies the bytes."""

import base64
import ipaddress
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from io import BufferedReader
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from treadle.core.hosts import Host

CONNECT_SECONDS = 30
MAX_HEAD_BYTES = 1 << 16
PIECE_BYTES = 1 << 18
# These are about the hop to this proxy. `Host` is set anew, so that it names what was allowed.
NOT_PASSED_ON = {"connection", "keep-alive", "proxy-authorization", "proxy-connection", "host"}


class Rejected(Exception):
    """An error that becomes the answer. Its text is in the status line, all that clients show."""

    def __init__(self, status: HTTPStatus, text: str) -> None:
        challenge = "Proxy-Authenticate: Basic\r\n" * (status == 407)
        body = text.encode("ascii", "replace") + b"\n"
        self.answer = (
            f"HTTP/1.1 {status.value} {body.decode().strip()}\r\n{challenge}Connection: close\r\n"
            f"Content-Type: text/plain\r\nContent-Length: {len(body)}\r\n\r\n"
        ).encode() + body


class ProxyRequest(NamedTuple):
    method: str
    host: Host
    # The host as the client spelt it, and what follows it in the URL.
    authority: str
    path: str
    fields: list[tuple[str, str]]

    @property
    def tunnels(self) -> bool:
        return self.method == "CONNECT"

    def field(self, name: str) -> str:
        return next((value for each, value in self.fields if each.lower() == name), "")


def read_request(reader: BufferedReader) -> ProxyRequest:
    try:
        first, *lines = _read_head(reader)
        method, target, _ = first.split(" ")
        tunnels = method == "CONNECT"
        url = urlsplit(f"//{target}" if tunnels else target)
        authority = url.netloc.rpartition("@")[2]
        host = Host.parse(authority if url.port or tunnels else f"{authority}:80")
        if host.is_wildcard or host.port is None or not (tunnels or url.scheme == "http"):
            raise ValueError(target)
    except ValueError:
        raise Rejected(HTTPStatus.BAD_REQUEST, "This is not a request for an HTTP proxy") from None
    fields = [(name, value.strip()) for name, _, value in (line.partition(":") for line in lines)]
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    return ProxyRequest(method, host, authority, path, fields)


def is_this_machine(address: str) -> bool:
    """Whether the text is an address that leads to the loopback."""
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return False
    parsed = getattr(parsed, "ipv4_mapped", None) or parsed
    return parsed.is_loopback or parsed.is_unspecified


def first_open(
    addresses: list[str], port: int, connect: Callable[[str, int], socket.socket] | None = None
) -> socket.socket:
    for address in addresses[:-1]:
        with suppress(OSError):
            return (connect or _connect)(address, port)
    return (connect or _connect)(addresses[-1], port)


def upstream_for(host: Host, scheme: str) -> SplitResult | None:
    """Finds the user's own proxy on the way to the host, if the usual variables name one."""
    names = (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    named = next(filter(None, map(os.environ.get, names)), "").strip()
    if not named or host.is_local or is_this_machine(host.name):
        return None
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]  # noqa: TID251

    if proxy_bypass_environment(str(host)):
        return None
    return urlsplit(named if "://" in named else f"http://{named}")


def open_upstream(upstream: SplitResult, request: ProxyRequest) -> socket.socket:
    if upstream.scheme != "http" or not upstream.hostname:
        raise Rejected(HTTPStatus.BAD_GATEWAY, "The user's own proxy is not an http:// one")
    server = _connect(upstream.hostname, upstream.port or 80)
    if request.tunnels:
        fields = [("Host", str(request.host)), *_authorization(upstream)]
        server.sendall(_head(f"CONNECT {request.host}", fields))
        # Unbuffered, so that what follows the head stays in the socket.
        with server.makefile("rb", 0) as raw:
            status = _read_head(BufferedReader(raw, 1))[0].partition(" ")[2]
        if not status.startswith("2"):
            server.close()
            raise Rejected(HTTPStatus.BAD_GATEWAY, f"The user's own proxy answered {status}")
    return server


def carry(
    request: ProxyRequest,
    client: socket.socket,
    reader: BufferedReader,
    server: socket.socket,
    upstream: SplitResult | None,
) -> None:
    if request.tunnels:
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        return join(client, reader, server)
    fields = [(name, value) for name, value in request.fields if name.lower() not in NOT_PASSED_ON]
    fields = [("Host", request.authority), *fields, ("Connection", "close")]
    target = request.path
    if upstream:
        target, fields = f"http://{request.authority}{target}", fields + _authorization(upstream)
    server.sendall(_head(f"{request.method} {target}", fields))
    send = partial(_send_body, request, reader, server)
    return _both_ways(client, server, send, until_both=False)


def join(client: socket.socket, reader: BufferedReader, server: socket.socket) -> None:
    def send() -> None:
        while piece := reader.read1(PIECE_BYTES):
            server.sendall(piece)
        server.shutdown(socket.SHUT_WR)

    _both_ways(client, server, send, until_both=True)


def basic(user: str, password: str) -> str:
    return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"


def credentials_in(url: SplitResult) -> str:
    """Returns a URL's login as the value of a header, or "" if it has none."""
    return basic(unquote(url.username), unquote(url.password or "")) if url.username else ""


def _both_ways(
    client: socket.socket, server: socket.socket, send: Callable[[], None], *, until_both: bool
) -> None:
    def sending() -> None:
        try:
            send()
        except (OSError, ValueError):
            # The server may have answered before it stopped reading, so that side stays.
            with suppress(OSError):
                server.shutdown(socket.SHUT_WR)

    for each in (client, server):
        each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sender = threading.Thread(target=sending, daemon=True)
    sender.start()
    with suppress(OSError):
        while piece := server.recv(PIECE_BYTES):
            client.sendall(piece)
        client.shutdown(socket.SHUT_WR)
        if until_both:
            sender.join()
    for each in (client, server):
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
    sender.join()


def _send_body(request: ProxyRequest, reader: BufferedReader, server: socket.socket) -> None:
    """Sends this request's body and no more: a proxy further on would obey a second request."""

    def copy(size: int) -> None:
        while size > 0 and (piece := reader.read1(min(size, PIECE_BYTES))):
            server.sendall(piece)
            size -= len(piece)

    if not request.field("transfer-encoding"):
        return copy(int(request.field("content-length") or 0))
    while size := int(reader.readline(MAX_HEAD_BYTES).partition(b";")[0], 16):
        server.sendall(b"%x\r\n" % size)
        copy(size + len(b"\r\n"))
    reader.readline(MAX_HEAD_BYTES)
    return server.sendall(b"0\r\n\r\n")


def _connect(address: str, port: int) -> socket.socket:
    made = socket.create_connection((address, port), CONNECT_SECONDS)
    made.settimeout(None)
    return made


def _authorization(upstream: SplitResult) -> list[tuple[str, str]]:
    return [("Proxy-Authorization", value)] if (value := credentials_in(upstream)) else []


def _read_head(reader: BufferedReader) -> list[str]:
    lines, left = [], MAX_HEAD_BYTES
    while (line := reader.readline(left)) not in (b"\r\n", b"\n"):
        text = line.decode("latin-1").removesuffix("\n").removesuffix("\r")
        if not line.endswith(b"\n") or "\r" in text:
            raise ValueError("the head is cut short, or is not HTTP")
        lines.append(text)
        left -= len(line)
    return lines or [""]


def _head(start: str, fields: list[tuple[str, str]]) -> bytes:
    lines = [f"{start} HTTP/1.1", *(f"{name}: {value}" for name, value in fields), "", ""]
    return "\r\n".join(lines).encode("latin-1")
