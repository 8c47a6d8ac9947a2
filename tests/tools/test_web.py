import json
import re
import socket

import pytest

from tests import website
from treadle.core.errors import ToolError
from treadle.testing import call, say
from treadle.tools import web

site, certificate, secure = website.site, website.certificate, website.secure


@pytest.fixture
def fetch(run, model):
    """Gives the result of one call, in a run of its own."""

    async def fetch(url, **arguments):
        model.script(call("fetch", url=url, **arguments), say("done"))
        await run()
        return model.last_tool_result

    return fetch


@pytest.fixture
def names(monkeypatch):
    """Every name leads to loopback. The list has those that were looked up."""
    looked_up, real = [], socket.getaddrinfo

    def resolve(host, *rest, **options):
        looked_up.append(host)
        return real("127.0.0.1", *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return looked_up


@pytest.fixture
def brave_key(monkeypatch):
    monkeypatch.setenv("BRAVE_API_KEY", "brave-secret-key")


def test_addresses_are_classified_as_written():
    private = (
        "127.0.0.1 127.1 0x7f.1 2130706433 0.0.0.0 10.1.2.3 172.16.0.1 192.168.0.1 169.254.0.1 "
        "100.64.0.1 224.0.0.1 :: ::1 fe80::1%eth0 fd00::1 fec0::1 ::ffff:10.0.0.1 ::10.0.0.1 "
        "64:ff9b::10.0.0.1 2002:a00:1:: localhost LocalHost. app.localhost"
    )
    public = "8.8.8.8 172.32.0.1 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::8.8.8.8 localhost.example"
    assert [host for host in private.split() if not web.is_private(host)] == []
    assert [host for host in public.split() if web.is_private(host)] == []


async def test_a_page_becomes_markdown(fetch, site):
    page = (
        "<style>p {}</style><script>go()</script><h1>Café</h1><p>See <a href='b'>my_page</a>."
        "<pre>x = 1\n  y</pre>"
    )
    site.page("/docs/a", page.encode("latin-1"), "text/html; charset=iso-8859-1")
    text = await fetch(site.page("/", status=301, Location="/docs/a"))
    assert text == f"# Café\n\nSee [my_page]({site.url}/docs/b).\n\n```\nx = 1\n  y\n```"


async def test_a_long_page_is_bounded_and_read_in_parts(fetch, site, monkeypatch):
    monkeypatch.setattr(web, "MAX_BODY_BYTES", 30_000)
    whole = "".join(f"line {number:04}\n" for number in range(4000))
    first, offset = re.fullmatch(
        r"(?s)(.*)\n\[.* offset (\d+)\.\]", await fetch(site.page("/", whole))
    ).groups()
    rest, _, note = (await fetch(site.url, offset=int(offset))).rpartition("\n")
    assert first + rest == whole[:30_000]
    assert "first 30,000 bytes" in note


async def test_a_page_is_cut_after_too_many_tags(fetch, site, monkeypatch):
    monkeypatch.setattr("treadle.tools.fetch.MAX_TAGS", 2)
    page = site.page("/", "<p>one</p><p>two</p><p>three</p>", "text/html")
    assert await fetch(page) == "one\n\ntwo\n[Only the first 2 tags were read.]"


@pytest.mark.slow
async def test_what_cannot_be_read_is_explained(fetch, site, monkeypatch):
    assert await fetch(site.page("/a", "gone", status=404)) == "HTTP 404\ngone"
    assert "image/png, not text" in await fetch(site.page("/b", b"\x89PNG\0", "image/png"))
    assert "more than 5 times" in await fetch(site.page("/c", status=302, Location="/c"))
    assert await fetch(site.page("/d", "<b>" * 2000 + "deep", "text/html")) == "deep"
    assert "not a URL" in await fetch("file:///a")
    assert "not a URL" in await fetch(site.page("/e", status=302, Location="file:///a"))
    assert "user name" in await fetch(site.url.replace("//", "//docs.example@"))
    monkeypatch.setattr(web, "MAX_SECONDS", 0.05)
    assert "did not finish" in await fetch(f"{site.url}/silent")


async def test_a_private_address_asks_and_so_does_its_redirect(run, runner, model, site):
    other = f"http://localhost:{site.port}/b"
    first = site.page("/a", status=302, Location=other)
    model.script(call("fetch", url=first), call("fetch", url=other))
    assert "private network" in (await run(mode="auto")).questions[0].text
    assert not site.requests
    await runner.session("s").answer("allow")
    assert other in (await (await runner.resume("s")).wait()).questions[0].text
    assert model.last_tool_result == f"This redirects to {other}, which was not fetched."
    assert [request.path for request in site.requests] == ["/a"]


async def test_a_name_that_leads_to_a_private_address_asks(run, runner, model, site, names):
    site.page("/", "inside")
    fetching = call("fetch", url=f"http://wiki.test:{site.port}/")
    model.script(fetching, fetching, say("done"))
    assert "private network" in (await run(mode="auto")).questions[0].text
    assert model.last_tool_result.startswith("Not fetched: wiki.test (127.0.0.1)")
    assert not site.requests
    await runner.session("s").answer("allow")
    await (await runner.resume("s")).wait()
    assert model.last_tool_result == "inside"


async def test_a_proxy_is_used_but_not_for_a_private_name_unasked(site, names):
    site.page("http://wiki.test/", "proxied")
    env = {"http_proxy": site.url}
    with pytest.raises(web.PrivateAddress):
        await web.get("http://wiki.test/", env, private=False, headers={})
    assert not site.requests
    assert (await web.get("http://wiki.test/", env, private=True, headers={})).body == b"proxied"


async def test_a_certificate_has_to_be_trusted_and_for_the_host(
    secure, certificate, names, monkeypatch
):
    async def get(host):
        return await web.get(f"https://{host}:{secure.port}/", {}, private=True, headers={})

    with pytest.raises(ToolError, match="certificate"):
        await get("model.invalid")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    with pytest.raises(ToolError, match="certificate"):
        await get("other.invalid")
    assert not secure.peers
    assert (await get("model.invalid")).status == 200


async def test_a_page_with_no_type_and_a_redirect_in_utf_8_are_read(fetch, site):
    site.page("/caf%C3%A9", "é", type="")
    location = "/café".encode().decode("latin-1")
    assert await fetch(site.page("/", status=302, Location=location)) == "é"


@pytest.mark.parametrize("mode", ["ask", "read-only"])
async def test_careful_modes_ask_before_even_a_name_goes_out(run, model, site, names, mode):
    model.script(call("fetch", url=f"http://docs.test:{site.port}/"))
    assert "sends this URL to docs.test" in (await run(mode=mode)).questions[0].text
    assert "docs.test" not in names


async def test_a_rule_for_the_site_answers_the_question(configure, run, model, site):
    configure(f'[permissions]\nallow = ["fetch({site.url}/*)"]')
    model.script(call("fetch", url=site.page("/a", "hello")), say("done"))
    await run(mode="ask")
    assert model.last_tool_result == "hello"


async def test_search_is_offered_once_it_is_configured(configure, run, model, site):
    hits = [{"url": "https://a.example/", "title": "A", "content": "about\n a"}, {"title": "B"}]
    site.page("/search", json.dumps({"results": hits}))
    model.script(say("done"), call("search", query="a & b"), say("done"))
    await run()
    assert "search" not in model.requests[0].tools
    configure(f'[search]\nservice = "SearXNG"\nurl = "{site.url}/"')
    await run()
    assert site.requests[0].path == "/search?q=a+%26+b&format=json"
    assert model.last_tool_result == "A\nhttps://a.example/\nabout a"


async def test_braves_key_reaches_brave_alone(brave_key, configure, run, model, site, project):
    hit = {"url": "https://a.example/", "title": "A", "description": "&quot;brave-secret-key"}
    url = site.page("/brave", json.dumps({"web": {"results": [hit]}}))
    configure(f'[search]\nservice = "brave"\nurl = "{url}"')
    model.script(call("bash", command="env > env"), call("search", query="a"), say("done"))
    await run()
    assert site.requests[0].headers["X-Subscription-Token"] == "brave-secret-key"
    assert model.last_tool_result.endswith('\n"[redacted]')
    assert "brave-secret-key" not in (project / "env").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("status", "said"), [(403, "search.formats"), (200, "cannot be read")])
async def test_a_failed_search_says_why(configure, run, model, site, status, said):
    configure(
        f'[search]\nservice = "searxng"\nurl = "{site.page("/search", "<p>", status=status)}"'
    )
    model.script(call("search", query="a"), say("done"))
    await run()
    assert said in model.last_tool_result


@pytest.mark.slow
async def test_redirects_bytes_tags_and_hits_are_limited(results_of, site, configure):
    def page(name, *content, **more):
        return call("fetch", url=site.page(f"/{name}", *content), **more)

    configure(f'[search]\nservice = "searxng"\nurl = "{site.url}"')
    hits = [{"url": f"http://hit{n}.invalid/"} for n in range(11)]
    site.page("/search", json.dumps({"results": hits}))
    site.page("/0", "arrived")
    hops = [site.page(f"/{n}", status=302, Location=f"/{n - 1}") for n in range(1, 7)]
    tags = "<!--" + "<a" * 49_999 + "--><p>last"
    found = await results_of(
        *(call("fetch", url=url) for url in hops[-2:]),
        *(page(f"body{n}", "x" * (2_000_000 + n), offset=1_999_999) for n in (0, 1)),
        *(page(f"tags{n}", tags + "<p>over" * n, "text/html") for n in (0, 1)),
        call("search", query="q"),
    )
    assert found[:-1] == [
        "arrived",
        f"{hops[-1]} redirects more than 5 times.",
        "x",
        "x\n[Only the first 2,000,000 bytes were downloaded.]",
        "last",
        "last\n[Only the first 50,000 tags were read.]",
    ]
    assert found[-1].count(".invalid") == 10
