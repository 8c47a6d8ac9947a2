"""What goes over the wire, and over which connections. The servers are real, and on loopback."""

import asyncio
import gc
import gzip
import subprocess
from contextlib import closing

import pytest
from aiohttp import web

from tests import website
from tests.models.support import HELLO, Talk, dripping, serving, until
from treadle.core.errors import ModelError
from treadle.testing import say
from treadle.util.http import Client, Response

certificate, secure = website.certificate, website.secure


async def failure_of(model):
    with pytest.raises(ModelError) as caught:
        await Talk(model).step()
    return caught.value


@pytest.mark.parametrize("size", [10, 3_000_000])
async def test_a_body_arrives_whole(scripted, connect, size):
    scripted.script(say("hello"))
    talk = Talk(connect(scripted.url), "é" * size)
    assert (await talk.step()).text == "hello"
    assert scripted.requests[0].first == "é" * size


async def test_headers_are_sent_as_the_config_gives_them(connect):
    headers = {"X-Title": "Café", "X-Empty": "", "User-Agent": "mine"}
    async with serving(HELLO) as server:
        await Talk(connect(server.url, headers=headers)).step()
    sent = server.requests[0].headers
    assert {name: sent.getall(name) for name in headers} == {k: [v] for k, v in headers.items()}
    assert sent["content-type"] == "application/json"


async def test_a_compressed_stream_is_read(connect):
    packed = web.Response(body=gzip.compress(HELLO), headers={"Content-Encoding": "gzip"})
    async with serving(packed) as server:
        assert (await Talk(connect(server.url)).step()).text == "hello"


async def test_an_error_with_no_body_is_told_by_its_status_line(connect):
    async with serving(web.Response(status=400, reason="Not like that")) as server:
        assert "Not like that" in (await failure_of(connect(server.url))).message


async def test_an_error_whose_body_is_cut_keeps_its_status(connect):
    async def cut(request):
        response = web.StreamResponse(status=401, headers={"Content-Length": "99"})
        await response.prepare(request)
        await response.write(b"no such")
        request.transport.close()
        return response

    async with serving(cut) as server:
        assert (await failure_of(connect(server.url))).fault == "auth"
    assert len(server.requests) == 1


async def test_a_trusted_server_is_asked_over_one_connection(
    secure, certificate, connect, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    talk = Talk(connect(f"https://127.0.0.1:{secure.port}/v1"))
    assert [(await talk.step()).text for _ in range(3)] == ["hello"] * 3
    assert len(set(secure.peers)) == 1


async def test_a_folder_of_authorities_is_trusted(secure, certificate, connect, monkeypatch):
    folder = certificate[0].parent
    command = ["openssl", "x509", "-noout", "-subject_hash", "-in", certificate[0]]
    name = subprocess.check_output(command, text=True).strip()
    (folder / f"{name}.0").symlink_to(certificate[0])
    monkeypatch.setenv("SSL_CERT_DIR", str(folder))
    assert (await Talk(connect(f"https://127.0.0.1:{secure.port}/v1")).step()).text == "hello"


async def test_a_proxy_makes_a_tunnel_and_is_not_shown_the_key(
    secure, certificate, connect, monkeypatch
):
    heads = []

    async def copy(reader, writer):
        while piece := await reader.read(1 << 16):
            writer.write(piece)
        writer.close()

    async def tunnel(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", secure.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    with closing(await asyncio.start_server(tunnel, "127.0.0.1", 0)) as proxy:
        env = {"HTTPS_PROXY": f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}", "KEY": "sk-secret"}
        talk = Talk(connect("https://model.invalid/v1", env=env, key_env="KEY"))
        assert [(await talk.step()).text for _ in range(2)] == ["hello"] * 2
    (head,) = heads
    assert head.startswith(b"CONNECT model.invalid:443 ") and b"sk-secret" not in head


async def test_a_query_is_sent_in_ascii(connect):
    async with serving(HELLO) as server:
        await Talk(connect(f"{server.url}?team=é&a=%2F")).step()
    assert server.requests[0].raw_path.endswith("?team=%C3%A9&a=%2F")


async def test_a_server_that_no_authority_vouches_for_is_sent_nothing(secure, connect):
    failure = await failure_of(connect(f"https://127.0.0.1:{secure.port}/v1"))
    assert "SSL_CERT_FILE" in failure.hint and not secure.peers


async def test_a_certificate_for_another_name_is_refused(secure, certificate, connect, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    failure = await failure_of(connect(f"https://localhost:{secure.port}/v1"))
    assert "localhost" in failure.message and not secure.peers


async def test_loopback_is_reached_directly_whatever_the_process_names(connect, monkeypatch):
    async with serving(HELLO) as proxy, serving(HELLO) as server:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.port}")
        await Talk(connect(server.url)).step()
    assert (len(proxy.requests), len(server.requests)) == (0, 1)


async def test_a_cancelled_request_hangs_up_so_that_the_provider_stops_writing(connect):
    async with serving(dripping(b": thinking\n\n", then_hang=True)) as server:
        step = asyncio.create_task(Talk(connect(server.url)).step())
        await until(lambda: server.requests)
        step.cancel()
        await until(lambda: server.requests[0].transport is None)
    assert step.cancelled()


async def test_a_request_is_not_ended_along_with_the_one_before_it():
    async def two_requests(url):
        with client.send(url, None, {}, b"{}") as first:
            # It is left the moment that it has ended, before the pool has been told so.
            while not first.transfer.done():
                await asyncio.sleep(0)
        with client.send(url, None, {}, b"{}") as second:
            return await second.read()

    client = Client(4)
    async with serving(HELLO) as server:
        assert await two_requests(server.url) == HELLO
    await client.close()


@pytest.mark.slow
async def test_a_finished_request_is_freed_without_the_collector(connect):
    # Each holds a whole history, so a few hundred that wait for a collection take gigabytes.
    gc.collect()
    gc.disable()
    try:
        async with serving(HELLO) as server:
            await Talk(connect(server.url)).step()
        assert not [each for each in gc.get_objects() if type(each) is Response]
    finally:
        gc.enable()
