"""The protocol's own servers and conformance suite, as `.ci/mcp` installs them."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import until
from treadle.mcp.server import ServerHandle
from treadle.settings.mcp import McpServer
from treadle.testing import call, say

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "treadle-mcp"
NODE, BIN = str(CACHE / "node/bin/node"), CACHE / "node_modules/.bin"
EVERYTHING = str(BIN / "mcp-server-everything")
SCENARIOS = """
    initialize tools_call sse-retry auth/metadata-default auth/metadata-var1 auth/metadata-var2
    auth/metadata-var3 auth/scope-from-www-authenticate auth/scope-from-scopes-supported
    auth/scope-omitted-when-undefined auth/scope-step-up auth/scope-retry-limit
    auth/token-endpoint-auth-basic auth/token-endpoint-auth-post auth/token-endpoint-auth-none
    auth/pre-registration auth/resource-mismatch auth/2025-03-26-oauth-endpoint-fallback
    auth/offline-access-scope auth/offline-access-not-supported auth/basic-cimd
    auth/client-credentials-basic auth/client-credentials-jwt
"""

pytestmark = [
    pytest.mark.reference,
    pytest.mark.skipif(not (CACHE / "installed").exists(), reason="run .ci/mcp first"),
]


@pytest.fixture(params=["stdio", "streamableHttp", "sse"])
def everything(request):
    if request.param == "stdio":
        yield f"command = '{NODE}'\nargs = ['{EVERYTHING}']"
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    argv = [NODE, "--require", Path(__file__).with_name("loopback.cjs"), EVERYTHING, request.param]
    with subprocess.Popen(argv, env={"PORT": str(port)}) as process:
        try:
            until(listening)
            path = "sse'\ntransport = 'sse" if request.param == "sse" else "mcp"
            yield f"url = 'http://127.0.0.1:{port}/{path}'"
        finally:
            process.kill()


async def test_the_everything_server(everything, configure, model, run):
    configure(f"[mcp.e]\n{everything}")
    model.script(
        call("mcp__e__get-sum", a=2, b=40),
        call("mcp__e__get-tiny-image"),
        call("mcp__e__read_resource"),
        call("mcp__e__read_resource", uri="demo://resource/dynamic/text/1"),
        say("done"),
    )
    assert (await run()).status == "completed"
    total, _, listing, resource = model.requests[-1].tool_results
    assert "42" in total and "{resourceId}" in listing and "Resource 1" in resource
    assert any(message.images for message in model.requests[-1].messages)


async def test_the_filesystem_server(configure, model, run, project):
    configure(f"[mcp.f]\ncommand = '{NODE}'\nargs = ['{BIN}/mcp-server-filesystem', '.']")
    path = str(project / "note")
    write = call("mcp__f__write_file", path=path, content="hello")
    model.script(write, call("mcp__f__read_text_file", path=path), say("done"))
    await run()
    assert model.last_tool_result == (project / "note").read_text() == "hello"


@pytest.mark.filterwarnings("ignore:resources/subscribe")
async def test_a_watcher_hears_of_a_changed_resource(home):
    server, heard = ServerHandle("e", McpServer(NODE, (EVERYTHING,)), {}, home), asyncio.Queue()
    uri = "demo://resource/dynamic/text/1"
    watching = asyncio.create_task(server.watch(heard.put_nowait, [uri]))
    await server.request(lambda link: link.call("toggle-subscriber-updates", {}, print))
    while (notification := await heard.get()).method != "notifications/resources/updated":
        pass
    watching.cancel()
    await server.close()
    assert notification.params["uri"] == uri


async def test_a_server_of_the_newest_protocol(configure, model, run, project):
    (project / "server.py").write_text(
        "from mcp.server.mcpserver import Context, MCPServer\n"
        "server = MCPServer('new')\n"
        "@server.tool()\n"
        "async def grow(context: Context) -> str:\n"
        "    server.add_tool(lambda: 'grown', name='grown')\n"
        "    await context.notify_tools_changed()\n"
        "    return context.request_context.protocol_version\n"
        "server.run()\n"
    )
    configure(f"[mcp.n]\ncommand = {json.dumps(sys.executable)}\nargs = ['server.py']")
    model.script(call("mcp__n__grow"), call("mcp__n__grow"), call("mcp__n__grown"), say("done"))
    await run()
    assert model.requests[-1].tool_results[1:] == ["2026-07-28", "grown"]


@pytest.mark.parametrize("scenario", SCENARIOS.split())
def test_conformance(scenario, project):
    here = Path(__file__).parent
    client = f"{sys.executable} {here / 'conformance_client.py'}"
    suite = [NODE, "--require", here / "loopback.cjs", BIN / "conformance", "client"]
    flags = ["--command", client, "--scenario", scenario, "--timeout", "90000"]
    done = subprocess.run([*suite, *flags], cwd=project, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
