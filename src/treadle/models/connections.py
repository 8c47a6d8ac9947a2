"""HTTP through libcurl, which loads many times faster than aiohttp."""

import asyncio
import errno
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pycurl

from treadle.core.errors import ModelError
from treadle.models.faults import Unreachable

CONNECT_SECONDS = 30
PIECE_BYTES = 1 << 20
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
        self._body = body = asyncio.StreamReader()
        # A callback that held `self` would make a cycle, which keeps the request's body alive.
        curl.setopt(pycurl.HEADERFUNCTION, self._lines.append)
        curl.setopt(pycurl.WRITEFUNCTION, body.feed_data)
        self.transfer = pool.add_handle(curl)
        self.transfer.add_done_callback(lambda _: body.feed_eof())

    @property
    def status(self) -> int:
        return int(self._curl.getinfo(pycurl.RESPONSE_CODE))

    def head(self) -> tuple[str, dict[str, str]]:
        """The status line's reason, and the headers."""
        # A proxy's answer to CONNECT, or an interim response, comes before the real one.
        text = b"".join(self._lines).decode("latin-1")
        first, *lines = text.rpartition("\nHTTP/")[2].split("\n")
        fields = (line.partition(":") for line in lines)
        headers = {name.lower(): value.strip() for name, colon, value in fields if colon}
        return "".join(first.split(None, 2)[2:]).strip(), headers

    async def read(self) -> bytes:
        """As much of the body as has come, or nothing at its end."""
        if not (piece := await self._body.read(PIECE_BYTES)):
            try:
                self.transfer.result()
            except pycurl.error as error:
                raise self._explain(*error.args) from None
        return piece

    def _explain(self, code: int, message: str) -> ModelError:
        info = self._curl.getinfo
        if (status := info(pycurl.HTTP_CONNECTCODE)) >= 300:
            hint = "Check the proxy's URL and password in HTTPS_PROXY."
            return Unreachable("transient", f"the proxy answered {status}", hint)
        if code in (pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CACERT_BADFILE):
            hint = "If a proxy signs with its own authority, set SSL_CERT_FILE to its certificate."
            return Unreachable("transient", message, hint)
        if code == pycurl.E_GOT_NOTHING:
            said = f"{info(pycurl.PRIMARY_IP)}:{info(pycurl.PRIMARY_PORT)} hung up with no answer"
            return Unreachable("transient", said, "Check the base URL and any proxy.")
        if info(pycurl.REQUEST_SIZE):
            return ModelError("transient", f"the connection broke ({message})")
        if info(pycurl.OS_ERRNO) == errno.ECONNREFUSED:
            message = f"{message.partition(' after ')[0]}: nothing is listening there"
        hint = "Check the base URL and any proxy, and that the server is running."
        return Unreachable("transient", message, hint)


def _authorities() -> dict[int, bytes]:
    """Python's own, which SSL_CERT_FILE and SSL_CERT_DIR replace."""
    file, folder, *_ = ssl.get_default_verify_paths()
    # Given a folder, libcurl parses the file again for each connection.
    if file and "SSL_CERT_DIR" not in os.environ:
        folder = ""
    paths = {
        pycurl.CAINFO: file,
        pycurl.PROXY_CAINFO: file,
        pycurl.CAPATH: folder,
        pycurl.PROXY_CAPATH: folder,
    }
    return {option: os.fsencode(path) for option, path in paths.items() if path}


class Connections:
    def __init__(self, most_kept: int) -> None:
        self._pool = pycurl.AsyncCurlMulti()
        self._pool.setopt(pycurl.M_MAXCONNECTS, most_kept)
        self._options = OPTIONS | _authorities()
        self._spare: list[pycurl.Curl] = []

    @contextmanager
    def post(
        self, url: str, proxy: str | None, headers: dict[str, str], body: bytes
    ) -> Iterator[Response]:
        """Leaving before the response has ended closes its connection."""
        # To libcurl, "name;" sends an empty header and "name:" leaves one of its own out.
        lines = [f"{k}: {v}" if v else f"{k};" for k, v in (HEADERS | headers).items()]
        curl = self._spare.pop() if self._spare else self._new_handle()
        curl.setopt(pycurl.URL, url.encode())
        curl.setopt(pycurl.PROXY, (proxy or "").encode())
        curl.setopt(pycurl.HTTPHEADER, [line.encode() for line in (*lines, "expect:")])
        curl.setopt(pycurl.POSTFIELDS, body)
        response = Response(curl, self._pool)
        try:
            yield response
        finally:
            response.transfer.cancel()
            # The pool lets go of the handle in a callback of its own, which runs before this one.
            response.transfer.add_done_callback(lambda _: self._put_by(curl))

    async def close(self) -> None:
        await self._pool.aclose()

    def _put_by(self, curl: pycurl.Curl) -> None:
        curl.setopt(pycurl.POSTFIELDS, b"")
        self._spare.append(curl)

    def _new_handle(self) -> pycurl.Curl:
        curl = pycurl.Curl()
        for option, value in self._options.items():
            curl.setopt(option, value)
        return curl
