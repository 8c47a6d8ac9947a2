import socket
import sys
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from treadle.jobs.sandbox import detection
from treadle.testing import bash, say

# A second address of the loopback stands for another machine.
FAR = "127.0.0.2"
WORKS = sys.platform == "linux" and not isinstance(detection.detect(), detection.Missing)


@pytest.fixture(autouse=True)
def sandbox(configure):
    if not WORKS:
        pytest.skip("needs a bubblewrap that works")
    configure("[sandbox]\nindexes = false")


@pytest.fixture
def allow(configure):
    return lambda *hosts: configure(f"[sandbox]\nindexes = false\nhosts = {list(hosts)}")


@pytest.fixture
def sh(run, model):
    """Runs a command in `auto`, in a run that has to complete, and gives its result."""

    async def sh(command, *, before=(), **options):
        model.script(*before, bash(command), say("done"))
        result = await run(**{"mode": "auto"} | options)
        assert result.status == "completed", result
        return model.last_tool_result

    return sh


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.asked.append((self.path, self.headers))
        page = site.pages.get(self.path, site.otherwise)
        if site.login and self.headers["Authorization"] != site.login:
            page = 401
        status, body = (page, b"") if isinstance(page, int) else (200, page)
        self.send_response(status)
        self.send_header("Content-Type", "application/json" if body[:1] == b"{" else "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def do_CONNECT(self):
        """As a proxy whose every tunnel ends in itself."""
        self.server.asked.append((self.path, self.headers))
        self.send_response(self.server.tunnels)
        self.end_headers()
        self.close_connection = self.server.tunnels != 200

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    """Starts a web server, which records what it is asked."""
    with ExitStack() as stack:

        def serve(address=FAR, otherwise=b"hello", login=None):
            site = stack.enter_context(ThreadingHTTPServer((address, 0), Handler))
            site.pages, site.asked, site.otherwise, site.login = {}, [], otherwise, login
            site.tunnels = 200
            site.host = f"{address}:{site.server_port}"
            site.url = f"http://{site.host}"
            threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(site.shutdown)
            return site

        yield serve


@pytest.fixture
def database():
    """The port of a server on the machine's `localhost` that speaks first, and not in HTTP."""

    def answer():
        with suppress(OSError):
            while True:
                with server.accept()[0] as client:
                    client.sendall(b"rows\n")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=answer, daemon=True).start()
        yield server.getsockname()[1]
        server.shutdown(socket.SHUT_RDWR)


def query(port):
    return f"cat </dev/tcp/localhost/{port}"


def get(url):
    return f"curl -fsS {url}"


def start(agent, *flags):
    return agent.run("go", "--mode", "auto", *flags)


def answered(agent, parked, answer):
    """Answers the one open question, and resumes."""
    assert parked.status == "waiting", parked.err
    (question,) = parked.questions
    assert agent.cli("inbox", "answer", question["id"], answer).code == 0
    return agent.resume()
