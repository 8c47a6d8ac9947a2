"""Web servers on loopback: one with pages that a test sets, and one with a certificate."""

import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.models.support import HELLO


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server.site
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        site.requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
        if (page := site.pages.get(self.path.partition("?")[0])) is None:
            site.closed.wait()
            return
        status, headers, content = page
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


class Site:
    """A request for a page that is not set is never answered."""

    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self.pages, self.requests, self.closed = {}, [], threading.Event()

    def page(self, path, content="", type="text/plain", status=200, **headers):
        content = content.encode() if isinstance(content, str) else content
        self.pages[path] = (status, {"Content-Type": type, **headers}, content)
        return self.url + path


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.site = Site(server.server_port)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.site
        server.site.closed.set()
        server.shutdown()


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A self-signed certificate for 127.0.0.1, and a server's context that presents it."""
    folder = tmp_path_factory.mktemp("tls")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 "
        "-subj /CN=test -addext subjectAltName=IP:127.0.0.1,DNS:model.invalid "
        "-keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    return folder / "cert.pem", context


@pytest.fixture
async def secure(certificate):
    """Answers as a model does, over TLS."""
    peers = []

    async def handle(request):
        peers.append(request.transport.get_extra_info("peername"))
        return web.Response(body=HELLO)

    server = RawTestServer(handle)
    await server.start_server(ssl=certificate[1])
    server.peers = peers
    yield server
    await server.close()
