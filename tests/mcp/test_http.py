"""A server behind HTTP and OAuth, both played by one small application."""

import socket
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from tests.mcp import small_server
from tests.mcp.support import notices
from treadle.core.errors import UsageError
from treadle.mcp.server import ServerHandle
from treadle.settings.mcp import McpServer
from treadle.testing import call, say


@pytest.fixture
async def site(configure):
    listener = socket.create_server(("127.0.0.1", 0))
    base = f"http://127.0.0.1:{listener.getsockname()[1]}"
    site = SimpleNamespace(url=f"{base}/mcp", guarded=False, issued=0, token="", calls=0, faults=[])
    site.issuer = base
    documents = {
        "/.well-known/oauth-protected-resource/mcp": {
            "resource": site.url,
            "authorization_servers": [base],
        },
        "/.well-known/oauth-authorization-server": {
            "issuer": base,
            "code_challenge_methods_supported": ["S256"],
            **{f"{e}_endpoint": f"{base}/{e}" for e in ("authorization", "token", "registration")},
        },
    }

    async def handle(request):
        match request.path:
            case "/registration":
                return web.json_response(await request.json() | {"client_id": "c"}, status=201)
            case "/authorization":
                back = URL(request.query["redirect_uri"])
                raise web.HTTPFound(back.with_query(code="c", state=request.query["state"]))
            case "/token":
                site.issued += 1
                site.token = f"access-{site.issued}"
                tokens = {"access_token": site.token, "refresh_token": "refresh-me"}
                return web.json_response(tokens | {"token_type": "Bearer"})
            case "/mcp" if request.method == "POST":
                return await serve(request)
            case path if path in documents:
                return web.json_response(documents[path])
        raise web.HTTPNotFound

    async def serve(request):
        if site.guarded and request.headers.get("Authorization") != f"Bearer {site.token}":
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": "Bearer"})
        body = await request.json()
        if body["method"] == "tools/call":
            site.calls += 1
            if site.faults:
                return web.Response(status=site.faults.pop())
            result = {"content": [{"type": "text", "text": f"you sent {site.token}"}]}
        elif (result := small_server.answer(body["method"], body.get("params") or {})) is None:
            return web.Response(status=400 if "id" in body else 202)
        reply = {"jsonrpc": "2.0", "id": body["id"], "result": result}
        return web.json_response(reply, headers={"Mcp-Session-Id": "1"})

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle)
    await (runner := web.AppRunner(app)).setup()
    await web.SockSite(runner, listener).start()
    site.stop = runner.cleanup
    configure(f'[mcp.s]\nurl = "{site.url}"')
    yield site
    await runner.cleanup()


async def browse(url):
    async with aiohttp.ClientSession() as browser:
        await (await browser.get(url)).read()


@pytest.mark.slow
async def test_signing_in_refreshing_and_signing_out(site, home, model, start):
    from treadle.mcp.oauth import sign_out

    site.guarded = True
    model.script(call("mcp__s__act"), say("done"))
    assert "treadle mcp login s" in await notices(await start(session="a"))

    await ServerHandle("s", McpServer(url=site.url), {}, home).sign_in(browse)
    assert [path.stat().st_mode & 0o777 for path in (home / "mcp").iterdir()] == [0o600]
    site.token = "expired"
    await (await start(session="b")).wait()
    assert (site.issued, model.last_tool_result) == (2, "you sent [redacted]")

    await sign_out(McpServer(url=site.url), home)
    assert (await (await start(session="c")).wait()).status == "completed"
    assert "treadle mcp login s" in model.last_tool_result


@pytest.mark.slow
async def test_a_client_that_acts_as_itself_opens_no_browser(site, home):

    server = McpServer(url=site.url, grant_type="client_credentials")
    with pytest.raises(UsageError, match="nobody has to sign in"):
        await ServerHandle("s", server, {}, home).sign_in(browse)


def as_itself(site, proof):
    client = f'issuer = "{site.issuer}"\nclient_id = "c"\ngrant_type = "client_credentials"'
    return f'[mcp.s]\nurl = "{site.url}"\n{client}\n{proof}'


@pytest.mark.slow
async def test_with_client_credentials_a_run_gets_its_own_token(site, configure, model, run):
    site.guarded = True
    configure(as_itself(site, 'client_secret = "a-long-secret"'))
    model.script(call("mcp__s__act"), say("done"))
    await run()
    assert (site.issued, model.last_tool_result) == (1, "you sent [redacted]")


@pytest.mark.parametrize(("name", "cause"), [("none.pem", "cannot read"), ("bad.pem", "sign with")])
@pytest.mark.slow
async def test_an_unusable_private_key_is_named(
    site, configure, model, start, project, name, cause
):
    (project / "bad.pem").write_text("not a key")
    configure(as_itself(site, f'private_key_file = "{name}"'))
    model.script(say("done"))
    said = await notices(await start())
    assert cause in said and name in said


@pytest.mark.parametrize(("fault", "status", "calls"), [(404, "completed", 2), (504, "waiting", 1)])
@pytest.mark.slow
async def test_only_a_refused_call_is_sent_again(site, model, run, fault, status, calls):
    site.faults.append(fault)
    model.script(call("mcp__s__act"), say("done"))
    assert ((await run()).status, site.calls) == (status, calls)


@pytest.mark.slow
async def test_a_call_that_reaches_nothing_is_an_ordinary_error(site, model, run):
    model.script(call("mcp__s__act"), say("done"))
    await run(session="a")
    await site.stop()
    assert (await run(session="b")).status == "completed"
    assert "nothing answers" in model.last_tool_result
