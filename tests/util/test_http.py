"""Single requests. The requests that share connections are tested with the models' transport."""

import gzip

import pytest

from tests import website
from treadle.util import http

site, certificate, secure = website.site, website.certificate, website.secure


async def body_of(url, headers=None, **options):
    async with http.request(url, headers or {}, **options) as response:
        return await response.read_all()


async def test_a_packed_body_is_unpacked_only_as_far_as_the_limit(site):
    url = site.page("/", gzip.compress(bytes(1_000_000)), **{"Content-Encoding": "gzip"})
    assert await body_of(url, limit=10) == bytes(10)
    assert await body_of(url, limit=0) == b""


async def test_a_body_that_breaks_off_is_an_error(site):
    with pytest.raises(http.HttpError, match="broke"):
        await body_of(site.page("/", "half", **{"Content-Length": "8"}))


async def test_a_body_of_which_only_a_part_is_unpacked_is_an_error(site):
    url = site.page("/", gzip.compress(b"a") + gzip.compress(b"b"), **{"Content-Encoding": "gzip"})
    with pytest.raises(http.HttpError):
        await body_of(url, limit=10)


async def test_a_trailer_does_not_replace_a_header(site):
    headers = {"Location": "/a", "Transfer-Encoding": "chunked"}
    async with http.request(site.page("/", b"0\r\nLocation: /b\r\n\r\n", **headers), {}) as got:
        await got.read_all()
        assert got.head()[1]["location"] == "/a"


@pytest.mark.parametrize("check", ["may_connect", "may_send"])
async def test_nothing_is_sent_unless_the_caller_agrees(site, check):
    url = site.page("/", "page")
    with pytest.raises(http.HttpError):
        await body_of(url, **{check: lambda *_: False})
    assert not site.requests
    assert await body_of(url, **{check: lambda *_: True}) == b"page"


async def test_each_address_is_asked_about_until_one_is_allowed(site):
    site.page("/", "page")
    asked = []
    assert (
        await body_of(
            f"http://site.localhost:{site.port}/",
            addresses=["::1", "127.0.0.1"],
            may_connect=lambda address: asked.append(address) or address != "::1",
        )
        == b"page"
    )
    assert asked[-1] == "127.0.0.1" and {*asked} <= {"::1", "127.0.0.1"}


async def test_what_libcurl_would_send_otherwise_than_it_reads_is_refused(site):
    with pytest.raises(ValueError, match="one line"):
        await body_of(site.url, {"A": "b\r\nC: d"})
    with pytest.raises(ValueError, match="%"):
        await body_of("http://%61.invalid/", proxy=site.url)
    assert not site.requests


async def test_more_authorities_are_trusted_and_bad_files_are_passed_over(
    secure, certificate, tmp_path
):
    (bad := tmp_path / "bad").write_text(certificate[0].read_text().replace("M", "!"))
    url, files = f"https://127.0.0.1:{secure.port}/", [bad, tmp_path / "absent"]
    with pytest.raises(http.HttpError, match="certificate"):
        await body_of(url, more_authorities=files)
    assert await body_of(url, more_authorities=[*files, certificate[0]])


@pytest.mark.slow
async def test_a_silent_server_is_given_up(site):
    with pytest.raises(http.HttpError, match="slow"):
        await body_of(site.url, stall_seconds=1)
