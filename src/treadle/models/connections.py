"""HTTP through libcurl, which loads many times faster than aiohttp and costs less a request."""

import asyncio
import errno
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pycurl

from treadle.core.errors import ModelError
from treadle.models.faults import Unreachable

CONNECT_SECONDS = 30
HEADERS = {"content-type": "application/json", "user-agent": "treadle"}
OPTIONS: dict[int, Any] = {
    pycurl.CONNECTTIMEOUT: CONNECT_SECONDS,
    pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
    pycurl.ACCEPT_ENCODING: "gzip",
    # A redirect would carry the key to a host that the user did not name.
    pycurl.FOLLOWLOCATION: False,
    # The caller has chosen the proxy, so libcurl must not consult the environment.
    pycurl.NOPROXY: "",
    # The process's signal handlers are not libcurl's to change.
    pycurl.NOSIGNAL: True,
}


class Response:
    """A response as it arrives."""

    def __init__(self, curl: pycurl.Curl, pool: pycurl.AsyncCurlMulti) -> None:
        self._curl = curl
        self._lines: list[bytes] = []
        # None follows the last piece.
        self._pieces: asyncio.Queue[bytes | None] = asyncio.Queue()
        # A callback that held `self` would make a cycle, which keeps the request's body alive.
        curl.setopt(pycurl.HEADERFUNCTION, partial(_take_line, self._lines))
        curl.setopt(pycurl.WRITEFUNCTION, self._pieces.put_nowait)
        self.transfer = pool.add_handle(curl)
        self.transfer.add_done_callback(lambda _: self._pieces.put_nowait(None))

    @property
    def status(self) -> int:
        return int(self._curl.getinfo(pycurl.RESPONSE_CODE))

    @property
    def reason(self) -> str:
        return b"".join(self._lines[0].split(None, 2)[2:]).decode("latin-1").strip()

    @property
    def headers(self) -> dict[str, str]:
        fields = (line.decode("latin-1").partition(":") for line in self._lines[1:])
        return {name.lower(): value.strip() for name, colon, value in fields if colon}

    async def read(self) -> bytes:
        """The body's next piece, or nothing at its end."""
        while (piece := await self._pieces.get()) is not None:
            if piece:
                return piece
        self._pieces.put_nowait(None)
        try:
            self.transfer.result()
        except pycurl.error as error:
            raise self._explain(*error.args) from None
        return b""

    def _explain(self, code: int, message: str) -> ModelError:
        info = self._curl.getinfo
        if (status := info(pycurl.HTTP_CONNECTCODE)) >= 300:
            hint = "Check the proxy's URL and password in HTTPS_PROXY."
            return Unreachable("transient", f"the proxy answered {status}", hint)
        if code in (pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CACERT_BADFILE):
            hint = "If a proxy signs with its own authority, set SSL_CERT_FILE to its certificate."
            return Unreachable("transient", message, hint)
        if info(pycurl.REQUEST_SIZE):
            return ModelError("transient", f"the connection broke ({message})")
        if info(pycurl.OS_ERRNO) == errno.ECONNREFUSED:
            message = f"{message.partition(' after ')[0]}: nothing is listening there"
        hint = "Check the base URL and any proxy, and that the server is running."
        return Unreachable("transient", message, hint)


def _take_line(lines: list[bytes], line: bytes) -> None:
    # A proxy's answer to CONNECT, or an interim response, comes before the real one.
    if line.startswith(b"HTTP/"):
        lines.clear()
    lines.append(line)


class Connections:
    def __init__(self, most_kept: int) -> None:
        self._pool = pycurl.AsyncCurlMulti()
        self._pool.setopt(pycurl.M_MAXCONNECTS, most_kept)
        self._options = dict(OPTIONS)
        # Python's own file of authorities, which SSL_CERT_FILE replaces.
        if authorities := ssl.get_default_verify_paths().cafile:
            self._options |= dict.fromkeys(
                [pycurl.CAINFO, pycurl.PROXY_CAINFO], authorities.encode()
            )

    @contextmanager
    def post(
        self, url: str, proxy: str | None, headers: dict[str, str], body: bytes
    ) -> Iterator[Response]:
        """Leaving before the response has ended closes its connection."""
        # To libcurl, "name;" sends an empty header and "name:" leaves one of its own out.
        lines = [f"{k}: {v}" if v else f"{k};" for k, v in (HEADERS | headers).items()]
        own = {
            pycurl.URL: url.encode(),
            pycurl.PROXY: (proxy or "").encode(),
            pycurl.HTTPHEADER: [line.encode() for line in (*lines, "expect:")],
            pycurl.POSTFIELDS: body,
        }
        curl = pycurl.Curl()
        for option, value in (self._options | own).items():
            curl.setopt(option, value)
        response = Response(curl, self._pool)
        try:
            yield response
        finally:
            response.transfer.cancel()

    async def close(self) -> None:
        await self._pool.aclose()
