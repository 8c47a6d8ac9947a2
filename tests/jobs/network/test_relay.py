import io
import socket
import threading
from urllib.parse import urlsplit

import pytest

from treadle.jobs.network import relay

SECOND = b"GET http://other.test/ HTTP/1.1\r\n\r\n"


def read(data):
    reader = io.BufferedReader(io.BytesIO(data))
    return relay.read_request(reader), reader


@pytest.fixture
def pair():
    def pair():
        near = socket.create_connection(listener.getsockname())
        made.extend((near, listener.accept()[0]))
        return made[-2:]

    made = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield pair
    for each in made:
        each.close()


@pytest.mark.parametrize(
    ("field", "body"),
    [(b"Content-Length: 3", b"abc"), (b"Transfer-Encoding: chunked", b"3\r\nabc\r\n0\r\n\r\n")],
)
def test_one_request_goes_on_to_the_users_proxy_and_names_the_allowed_host(pair, field, body):
    head = b"POST http://a.test/x?y HTTP/1.1\r\nHost: other.test\r\nProxy-Authorization: mine\r\n"
    request, reader = read(head + field + b"\r\n\r\n" + body + SECOND)
    (command, client), (server, upstream) = pair(), pair()
    arguments = (request, client, reader, server, urlsplit("http://proxy.test"))
    threading.Thread(target=relay.carry, args=arguments).start()
    expected = b"POST http://a.test/x?y HTTP/1.1\r\nHost: a.test\r\n%s\r\n" % field
    expected += b"Connection: close\r\n\r\n" + body
    assert upstream.recv(len(expected), socket.MSG_WAITALL) == expected
    upstream.sendall(b"answer")
    upstream.shutdown(socket.SHUT_WR)
    assert command.recv(100, socket.MSG_WAITALL) == b"answer"
    assert upstream.recv(100) == b""


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"\r\n",
        b"\x16\x03\x01\xff",
        b"GET / HTTP/1.1\r\n\r\n",
        b"GET ftp://a.test/ HTTP/1.1\r\n\r\n",
        b"GET http://a.test:99999/ HTTP/1.1\r\n\r\n",
        b"CONNECT a.test HTTP/1.1\r\n\r\n",
        b"CONNECT *.a.test:443 HTTP/1.1\r\n\r\n",
        pytest.param(b"GET http://a.test/ HTTP/1.1\r\nA: " + b"a" * 70_000, id="long"),
    ],
)
def test_what_is_no_proxy_request_is_answered_as_such(data):
    with pytest.raises(relay.Rejected) as raised:
        read(data)
    assert raised.value.answer.startswith(b"HTTP/1.1 400 ")
