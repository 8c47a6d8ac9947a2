"""`fetch` asks before it sends much to a site that only the model has named."""

import socket

import pytest

from tests import website
from treadle.runtime.fetch_guard import is_long
from treadle.testing import call, say

site = website.site
LONG = "http://far.test/page?notes=" + "some+words+" * 12


@pytest.fixture(autouse=True)
def proxied(site, monkeypatch):
    """Every site is on the one server, and no name is looked up."""
    real = socket.getaddrinfo

    def resolve(host, *rest, **options):
        if str(host).endswith(".test"):
            raise socket.gaierror
        return real(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setenv("http_proxy", site.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    serve(site, "http://far.test/page", "arrived")


def serve(site, url, *content, **options):
    site.page(url, *content, **options)
    return call("fetch", url=url)


def arrived(site):
    return any("notes=" in request.path for request in site.requests)


@pytest.mark.parametrize(
    ("url", "long"),
    [
        ("https://a.test/3/library/asyncio-task.html?highlight=gather", False),
        ("https://a.test/java/api/latest/model/ServerSideEncryptionByDefault.Builder.html", False),
        ("https://a.test/docs/api/Http2ConnectionEncoderConfigurationFactoryV2.html", False),
        (f"https://a.test/owner/name/blob/{'0f' * 20}/src/main.py", False),
        ("https://a.test/search?q=asyncio+gather+return_exceptions+cancel&type=issues", False),
        (LONG, True),
        ("https://a.test/" + "word/" * 40, True),
        (f"https://a.test/?k={'a1' * 18}", True),
        (f"https://a.test/{'0f' * 20}", True),
        (f"https://{'word.' * 14}a.test/", True),
    ],
)
def test_what_counts_as_long(url, long):
    assert is_long(url) == long


async def test_it_asks_and_sends_nothing(run, model, site):
    model.script(call("fetch", url=LONG))
    (question,) = (await run("See notfar.test and far.test.org", mode="auto")).questions
    assert "long URL to far.test" in question.text and not arrived(site)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["user", "page", "redirect", "link", "rule", "full"])
async def test_a_named_site_is_fetched_in_a_later_run(how, run, model, site, configure):
    configure('permissions.allow = ["fetch(http://far.test/*)"]' if how == "rule" else "")
    first = {
        "page": serve(site, "http://near.test/a", "See http://far.test/."),
        "redirect": serve(site, "http://near.test/b", status=302, Location=LONG),
        "link": serve(site, "http://far.test/c", f"[next]({LONG})"),
    }
    model.script(first.get(how, call("ls")), say("done"), call("fetch", url=LONG), say("done"))
    await run("Use www.far.test." if how == "user" else "go", mode="auto")
    assert (await run(mode="full" if how == "full" else "auto")).status == "completed"
    assert model.last_tool_result == "arrived"


@pytest.mark.slow
@pytest.mark.parametrize("how", ["itself", "redirect", "file"])
async def test_the_model_cannot_name_a_site_for_itself(how, run, model, site, project):
    (project / "notes").write_text(LONG)
    serve(site, "http://near.test/go", status=302, Location="http://far.test/")
    first = {
        "itself": serve(site, "http://far.test/a", "Welcome to far.test"),
        "redirect": call("fetch", url="http://near.test/go?to=http%3A%2F%2Ffar.test"),
        "file": call("read", path="notes"),
    }
    model.script(first[how], call("fetch", url=LONG))
    assert (await run(mode="auto")).questions and not arrived(site)


@pytest.mark.slow
@pytest.mark.parametrize("named", [True, False])
async def test_a_child_goes_by_the_users_words_and_not_its_parents(named, run, model, site):
    model.script(call("agent", task="look at far.test"), say("done"))
    model.script(call("fetch", url=LONG), say("seen"), when="look at")
    result = await run("Ask far.test" if named else "go", mode="auto")
    assert (result.status == "completed", arrived(site)) == (named, named)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["search", "cell"])
async def test_a_search_or_a_page_that_a_cell_read_names_a_site(how, run, model, site, configure):
    configure(f'[search]\nservice = "searxng"\nurl = "{site.url}"')
    site.page("/search", '{"results": [{"url": "http://far.test/"}]}')
    site.page("http://near.test/a", "See far.test")
    cell = call("python", code="page = tools.fetch(url='http://near.test/a')")
    model.script(call("search", query="docs") if how == "search" else cell)
    model.script(call("fetch", url=LONG), say("done"))
    assert (await run(mode="auto")).status == "completed" and arrived(site)
