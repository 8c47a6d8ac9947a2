"""What a confined command reaches, with real clients and servers on loopback."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.harness import until
from tests.network.conftest import get, query, start
from treadle.core.grant import Ceiling
from treadle.jobs.client import JobClient
from treadle.jobs.sandbox.seatbelt import Seatbelt
from treadle.jobs.sandbox.session_resources import Access, SessionResources
from treadle.sandbox.feature import Sandbox
from treadle.testing import bash, say

slow = pytest.mark.slow
SERVE = "echo mine > index.html; python -u -m http.server {} --bind 127.0.0.1"


async def test_listed_hosts_are_reached_and_others_are_refused(sh, allow, serve, database):
    listed, other = serve(), serve()
    allow(listed.host, f"localhost:{database}")
    both_ways = f"{get(listed.url)}; {get(listed.url)} --proxytunnel"
    output = await sh(f"{both_ways}; {query(database)}; curl -s {other.url}")
    assert output.startswith(f"hellohellorows\nTreadle's sandbox refused {other.host}")
    assert f"[The sandbox kept it from {other.host}. If that matters" in output
    assert not other.asked


@slow
async def test_a_wildcard_never_leads_to_the_machines_loopback(sh, allow, serve):
    site = serve("127.0.0.1")
    allow("*.localhost")
    output = await sh(f"curl -s --noproxy '' http://app.localhost:{site.server_port}")
    assert output.startswith(f"Treadle's sandbox refused app.localhost:{site.server_port}")
    assert not site.asked


@slow
async def test_a_command_has_its_own_server_on_a_port_that_the_machine_uses(sh, database):
    url = f"http://localhost:{database}"
    command = f"{get(url)}; {get(url)} --noproxy ''; false"
    output = await sh(command, before=[bash(SERVE.format(database), ready="Serving")])
    assert output == "mine\nmine\n[exit status 1]"


@slow
async def test_waiting_for_ones_own_server_is_no_refusal(sh, database):
    url = f"http://localhost:{database}"
    serve = f"({SERVE.format(database)}) >/dev/null 2>&1 &"
    output = await sh(f"{get(url)}; {serve} until curl -s {url}; do sleep 0.05; done; false")
    assert "mine" in output
    assert "The sandbox kept" not in output


@slow
@pytest.mark.parametrize("source", ["variable", "npmrc"])
def test_the_users_own_proxy_is_used_with_its_password(
    agent, model, allow, serve, monkeypatch, source
):
    monkeypatch.delenv("CARGO_PROXY")
    upstream = serve()
    url = f"http://me:p%40ss@{upstream.host}"
    if source == "variable":
        monkeypatch.setenv("http_proxy", url)
        monkeypatch.setenv("HTTPS_PROXY", url)
    else:
        (Path.home() / ".npmrc").write_text(f"https-proxy={url}\n")
    allow("site.test")
    both_ways = f"{get('http://site.test/a')}; {get('http://site.test/b')} --proxytunnel"
    model.script(bash(f"{both_ways}; env; cat ~/.npmrc; curl http://other.test"), say("done"))
    start(agent)
    output = model.last_tool_result
    assert output.startswith("hellohello")
    assert "p%40ss" not in output
    assert [path for path, _ in upstream.asked] == ["http://site.test/a", "site.test:80", "/b"]
    logins = [headers["Proxy-Authorization"] for _, headers in upstream.asked]
    assert logins == ["Basic bWU6cEBzcw==", "Basic bWU6cEBzcw==", None]


@slow
def test_the_proxy_and_the_forwards_outlive_the_runner(agent, model, allow, serve, database):
    site = serve()
    allow(site.host, f"localhost:{database}")
    wait = "touch began; until [ -e go ]; do sleep 0.05; done"
    model.script(bash(f"{wait}; ({get(site.url)}; {query(database)}) >a; mv a got"), say("done"))
    agent.start("go", "--mode", "auto").kill_when(exists="began")
    agent.write("go", "")
    until((agent.project / "got").exists)
    assert agent.read("got") == "hellorows\n"
    assert agent.resume().status == "completed"


@slow
async def test_an_offline_run_reaches_nothing_and_asks_nothing(
    sh, allow, serve, database, monkeypatch
):
    opened = Sandbox.open

    async def open(self):
        self.session.state.run.settings = self.session.state.settings.narrow(Ceiling(offline=True))
        await opened(self)

    monkeypatch.setattr(Sandbox, "open", open)
    site = serve()
    allow(site.host, f"localhost:{database}")
    output = await sh(f"{get(site.url)}; {query(database)}")
    assert "Connection refused" in output
    assert "rows" not in output
    assert not site.asked


@slow
async def test_on_a_shared_loopback_the_proxy_wants_its_password(home, serve):
    site, job_client = serve(), JobClient(home / "jobs")
    own = SessionResources(home, "s", job_client)
    own.prepare()
    await own.holder(Seatbelt(), Access((site.host,)))

    def through(proxy):
        return subprocess.check_output(["curl", "-s", "--proxy", proxy, site.url], text=True)

    assert through(own.proxy_url) == "hello"
    assert through(own.proxy_url.partition("@")[2]) == "Password needed\n"
    await own.release()
    await job_client.close()


@slow
async def test_the_proxy_is_told_of_each_change_and_a_dead_holder_is_replaced(home):
    job_client = JobClient(home / "jobs")
    own = SessionResources(home, "s", job_client)
    own.prepare()
    wide, narrow = Access(("one.invalid", "two.invalid")), Access(("one.invalid",))
    (pid,) = {await own.holder(Seatbelt(), access) for access in (wide, wide, narrow, narrow, wide)}
    proxy = job_client.job(next(job_client.folder.glob("sandbox-*")).name)
    assert proxy.read(0, 4096).text.count(own.proxy_url) == 3
    os.kill(pid, signal.SIGKILL)
    await proxy.wait()
    assert await own.holder(Seatbelt(), wide) != pid
    await own.release()
    await job_client.close()
