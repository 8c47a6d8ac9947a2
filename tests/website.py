"""A web server on loopback, with pages that a test sets."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest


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
