"""The one HTTP client. It is libcurl, which loads many times faster than aiohttp.

It follows no redirect, keeps no cookie, and uses no proxy but the one that it is given.
"""

import asyncio
import errno
import os
import socket
import ssl
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import pycurl

from treadle.util.urls import sendable

CONNECT_SECONDS = 30
PIECE_BYTES = 1 << 20
# libcurl sends one buffer in each turn of the event loop, so a long body gets a larger one.
USUAL_UPLOAD_BYTES = 1 << 16
LARGE_UPLOAD_BYTES = 1 << 19
OPTIONS: dict[int, Any] = {
    pycurl.PROTOCOLS: pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS,
    pycurl.CONNECTTIMEOUT: CONNECT_SECONDS,
    pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
    pycurl.ACCEPT_ENCODING: "gzip",
    pycurl.USERAGENT: "treadle",
    # A redirect would carry the headers to a host that the user did not name.
    pycurl.FOLLOWLOCATION: False,
    # The caller has chosen the proxy, so libcurl must not consult the environment.
    pycurl.NOPROXY: "",
    # The process's signal handlers are not libcurl's to change.
    pycurl.NOSIGNAL: True,
}

Cause = Literal["proxy", "certificate", "unreachable", "hung up", "broken"]


class HttpError(OSError):
    """No whole response came. The message holds no header, and no more of a URL than its host."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class _Body(asyncio.StreamReader):
    """A response's body, up to a limit."""

    def __init__(self, limit: int | None) -> None:
        super().__init__()
        self._left = sys.maxsize if limit is None else limit
        self.is_cut = False

    def take(self, piece: bytes) -> int:
        """Adds a piece, and returns how much of it fits. With less than all, libcurl stops.

        It has to stop from within, since one read of a packed body can unpack to gigabytes.
        """
        self.feed_data(kept := piece[: self._left])
        self._left -= len(kept)
        self.is_cut |= len(kept) < len(piece)
        return len(kept)


class Response:
    """A response as it arrives. Its status and head are known once a read has returned."""

    def __init__(self, curl: pycurl.Curl, pool: pycurl.AsyncCurlMulti, limit: int | None) -> None:
        self._curl = curl
        self._lines: list[bytes] = []
        self._body = body = _Body(limit)
        # A callback that held `self` would make a cycle, which keeps the request's body alive.
        curl.setopt(pycurl.HEADERFUNCTION, self._lines.append)
        curl.setopt(pycurl.WRITEFUNCTION, body.take)
        self.transfer = pool.add_handle(curl)
        self.transfer.add_done_callback(lambda _: body.feed_eof())

    @property
    def status(self) -> int:
        return int(self._curl.getinfo(pycurl.RESPONSE_CODE))

    def head(self) -> tuple[str, dict[str, str]]:
        """The status line's reason, and the headers, whose names are in lower case."""
        # A proxy's answer to CONNECT, or an interim response, comes before the real one.
        text = b"".join(self._lines).decode(errors="replace")
        first, *lines = text.rpartition("\nHTTP/")[2].split("\n")
        # What follows the blank line are trailers, which must not pass for headers.
        fields = (line.partition(":") for line in takewhile(str.strip, lines))
        headers = {name.lower(): value.strip() for name, colon, value in fields if colon}
        return "".join(first.split(None, 2)[2:]).strip(), headers

    async def read(self) -> bytes:
        """As much of the body as has come, or nothing at its end."""
        if not (piece := await self._body.read(PIECE_BYTES)):
            self._check()
        return piece

    async def read_all(self) -> bytes:
        body = await self._body.read()
        self._check()
        return body

    def _check(self) -> None:
        try:
            self.transfer.result()
        except pycurl.error as error:
            if not self._body.is_cut:
                raise self._explain(*error.args) from None

    def _explain(self, code: int, message: str) -> HttpError:
        info = self._curl.getinfo
        if (status := info(pycurl.HTTP_CONNECTCODE)) >= 300:
            return HttpError("proxy", f"the proxy answered {status}")
        if code in (pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CACERT_BADFILE):
            return HttpError("certificate", message)
        if code == pycurl.E_GOT_NOTHING:
            peer = f"{info(pycurl.PRIMARY_IP)}:{info(pycurl.PRIMARY_PORT)}"
            return HttpError("hung up", f"{peer} hung up with no answer")
        if info(pycurl.REQUEST_SIZE):
            return HttpError("broken", f"the connection broke ({message or f'error {code}'})")
        if info(pycurl.OS_ERRNO) == errno.ECONNREFUSED:
            message = f"{message.partition(' after ')[0]}: nothing is listening there"
        return HttpError("unreachable", message)


class Client:
    """Sends requests over connections that it keeps open."""

    def __init__(self, most_kept: int, options: Mapping[int, Any] | None = None) -> None:
        self._pool = pycurl.AsyncCurlMulti()
        self._pool.setopt(pycurl.M_MAXCONNECTS, most_kept)
        self._options = {**OPTIONS, **_authorities(prefer_file=True), **(options or {})}
        self._spare: list[pycurl.Curl] = []

    @contextmanager
    def send(
        self,
        url: str,
        proxy: str | None,
        headers: Mapping[str, str],
        body: bytes | None,
        limit: int | None = None,
    ) -> Iterator[Response]:
        """Posts the body, or gets the URL if there is none. Both URLs are `sendable` ones.

        The response's body ends after `limit` bytes. Leaving before its end closes the connection.
        """
        # To libcurl, "name;" sends an empty header and "name:" leaves one of its own out.
        lines = {k.lower(): f"{k}: {v}" if v else f"{k};" for k, v in headers.items()}
        if any(each in line for line in lines.values() for each in "\r\n\0"):
            raise ValueError("a header is not one line")
        curl = self._spare.pop() if self._spare else self._new_handle()
        curl.setopt(pycurl.URL, url.encode())
        curl.setopt(pycurl.PROXY, (proxy or "").encode())
        curl.setopt(pycurl.HTTPHEADER, [line.encode() for line in (*lines.values(), "expect:")])
        if body is None:
            curl.setopt(pycurl.HTTPGET, True)
        else:
            curl.setopt(pycurl.POSTFIELDS, body)
            buffer = LARGE_UPLOAD_BYTES if len(body) > USUAL_UPLOAD_BYTES else USUAL_UPLOAD_BYTES
            curl.setopt(pycurl.UPLOAD_BUFFERSIZE, buffer)
        response = Response(curl, self._pool, limit)
        try:
            yield response
        finally:
            response.transfer.cancel()
            # The pool lets go of the handle in a callback of its own, which runs before this one.
            response.transfer.add_done_callback(lambda _: self._keep_for_reuse(curl))

    async def close(self) -> None:
        await self._pool.aclose()

    def _keep_for_reuse(self, curl: pycurl.Curl) -> None:
        curl.setopt(pycurl.POSTFIELDS, b"")
        self._spare.append(curl)

    def _new_handle(self) -> pycurl.Curl:
        curl = pycurl.Curl()
        for option, value in self._options.items():
            curl.setopt(option, value)
        return curl


@asynccontextmanager
async def request(
    url: str,
    headers: Mapping[str, str],
    body: bytes | None = None,
    *,
    proxy: str | None = None,
    limit: int | None = None,
    stall_seconds: int = 0,
    addresses: Sequence[str] = (),
    may_connect: Callable[[str], bool] | None = None,
    may_send: Callable[[], bool] | None = None,
    more_authorities: Iterable[str] = (),
) -> AsyncIterator[Response]:
    """Sends one request, over a connection of its own.

    `addresses` are the host's, if the caller has looked them up. `may_connect` is asked about each
    address before it is tried, and `may_send` once the connection is made.
    """
    parts = urlsplit(sendable(urlsplit(url)))
    # libcurl would decode it, and so ask for another host than the caller has checked.
    if "%" in (host := parts.hostname or "") and ":" not in host:
        raise ValueError("the host's name holds a %")
    # The path goes out as the caller has checked it.
    options: dict[int, Any] = {pycurl.PATH_AS_IS: True, **_authorities(prefer_file=False)}
    if more := _certificates_in(more_authorities):
        options[pycurl.CAINFO_BLOB] = more + _certificates_in([options.get(pycurl.CAINFO, "")])
    if stall_seconds:
        options[pycurl.CONNECTTIMEOUT] = options[pycurl.LOW_SPEED_TIME] = stall_seconds
        options[pycurl.LOW_SPEED_LIMIT] = 1
    if addresses and ":" not in host:
        port = parts.port or (443 if parts.scheme == "https" else 80)
        listed = ",".join(f"[{each}]" if ":" in each else each for each in addresses)
        options[pycurl.RESOLVE] = [f"{host}:{port}:{listed}"]
    if may_connect:
        options[pycurl.OPENSOCKETFUNCTION] = lambda _, to: (
            socket.socket(*to[:3]) if may_connect(to.addr[0]) else pycurl.SOCKET_BAD
        )
    if may_send:
        options[pycurl.PREREQFUNCTION] = lambda *_: (
            pycurl.PREREQFUNC_OK if may_send() else pycurl.PREREQFUNC_ABORT
        )
    client = Client(1, options)
    try:
        with client.send(parts.geturl(), proxy, headers, body, limit) as response:
            yield response
    finally:
        await client.close()


def _authorities(*, prefer_file: bool) -> dict[int, bytes]:
    """Finds Python's certificate authorities, which SSL_CERT_FILE and SSL_CERT_DIR replace."""
    file, folder, *_ = ssl.get_default_verify_paths()
    # Given a folder, libcurl parses the file again for each connection.
    if prefer_file and file and "SSL_CERT_DIR" not in os.environ:
        folder = ""
    paths = {
        pycurl.CAINFO: file,
        pycurl.PROXY_CAINFO: file,
        pycurl.CAPATH: folder,
        pycurl.PROXY_CAPATH: folder,
    }
    return {option: os.fsencode(path) for option, path in paths.items() if path}


def _certificates_in(files: Iterable[str | bytes]) -> bytes:
    """Joins the files that can be loaded. For one bad file, libcurl would refuse them all."""
    joined = b""
    for path in map(os.fsdecode, files):
        with suppress(OSError):
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
            joined += Path(path).read_bytes() + b"\n"
    return joined
