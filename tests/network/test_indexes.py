"""Real package managers against indexes on loopback, with no host in Treadle's config."""

import hashlib
import io
import json
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.network.conftest import FAR, answered, get, start
from treadle.jobs.network.relay import basic
from treadle.testing import bash, say

pytestmark = pytest.mark.slow
RUSTUP_HOME = os.environ.get("RUSTUP_HOME") or os.path.expanduser("~/.rustup")
PIP = "pip install --quiet --disable-pip-version-check --no-cache-dir --retries 0 --target lib"
NPM = "npm install --no-audit --no-update-notifier --cache $TMPDIR/npm"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


@pytest.fixture(autouse=True)
def internet(sandbox, configure, serve, monkeypatch):
    """The user's own proxy, which turns down whatever would have left the machine."""
    configure("")
    proxy = serve(otherwise=403)
    proxy.tunnels = 403
    monkeypatch.setenv("https_proxy", proxy.url)
    monkeypatch.setenv("http_proxy", proxy.url)
    return proxy


@pytest.fixture
def python_index(serve):
    def python_index(address=FAR, **options):
        index, files = serve(address, 404, **options), serve(address, 404)
        with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
            archive.writestr("tiny.py", "")
            archive.writestr("tiny-1.dist-info/RECORD", "")
            archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            archive.writestr(
                "tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1"
            )
        files.pages[path := "/tiny-1-py3-none-any.whl"] = wheel.getvalue()
        index.pages["/simple/"] = b'<a href="tiny/">tiny</a>'
        index.pages["/simple/tiny/"] = f'<a href="{files.url}{path}">tiny</a>'.encode()
        return index

    return python_index


@pytest.fixture
def npm_registry(serve):
    def npm_registry(**options):
        registry, files = serve(FAR, 404, **options), serve(FAR, 404)
        for name in ("npm", "left", "right"):
            manifest = {"name": name, "version": "1.0.0"}
            files.pages[f"/{name}.tgz"] = tarball({"package/package.json": json.dumps(manifest)})
            version = manifest | {"dist": {"tarball": f"{files.url}/{name}.tgz"}}
            page = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
            registry.pages[f"/{name}"] = json.dumps(page).encode()
        registry.files = files
        return registry

    return npm_registry


def tarball(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            (entry := tarfile.TarInfo(name)).size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def at_home(name, text):
    (path := Path.home() / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize("address", [FAR, "127.0.0.1"])
def test_pip_installs_from_the_users_index_and_the_host_of_its_files(
    agent, model, python_index, address
):
    at_home(".config/pip/pip.conf", f"[global]\nindex-url = {python_index(address).url}/simple")
    at_home(".pip/pip.conf", f"[global]\ntrusted-host = {FAR}")
    model.script(bash(f"{PIP} tiny"), say("done"))
    assert start(agent).status == "completed"
    assert (agent.project / "lib/tiny.py").exists(), model.last_tool_result


@needs("uv")
def test_uv_installs_from_the_users_index(agent, model, python_index):
    at_home(".config/uv/uv.toml", f'[[index]]\nurl = "{python_index().url}/simple"\ndefault = true')
    model.script(bash("uv pip install --no-cache --target lib tiny"), say("done"))
    assert start(agent).status == "completed"
    assert (agent.project / "lib/tiny.py").exists(), model.last_tool_result


@needs("npm")
def test_two_npm_installs_ask_nothing(agent, model, npm_registry):
    at_home(".npmrc", f"registry={npm_registry().url}\n")
    agent.write("package.json", "{}")
    model.script(bash(f"{NPM} left"), bash(f"{NPM} right"), say("done"))
    assert start(agent).status == "completed"
    assert {"left", "right"} <= set(os.listdir(agent.project / "node_modules"))


@needs("cargo")
def test_cargo_fetches_from_the_users_mirror(agent, model, serve, monkeypatch):
    monkeypatch.setenv("RUSTUP_HOME", RUSTUP_HOME)
    index, files = serve(FAR, 404), serve(FAR, 404)
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\n'
    crate = tarball({"tiny-1.0.0/Cargo.toml": manifest.format("tiny"), "tiny-1.0.0/src/lib.rs": ""})
    files.pages["/tiny/1.0.0/download"] = crate
    entry = {"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}}
    entry["cksum"] = hashlib.sha256(crate).hexdigest()
    index.pages["/config.json"] = json.dumps({"dl": files.url}).encode()
    index.pages["/ti/ny/tiny"] = json.dumps(entry).encode()
    config = f'source.crates-io.replace-with = "a"\nsource.a.registry = "sparse+{index.url}/"'
    at_home(".cargo/config.toml", config)
    agent.write("Cargo.toml", manifest.format("mine") + '[dependencies]\ntiny = "1"')
    agent.write("src/lib.rs", "")
    fetch = "cp ~/.cargo/config.toml $TMPDIR; CARGO_HOME=$TMPDIR cargo fetch"
    model.script(bash(fetch), say("done"))
    assert start(agent).status == "completed"
    assert "Downloaded tiny" in model.last_tool_result


def test_a_tool_with_no_setting_reveals_its_default(agent, model, internet):
    from pip._internal.models.index import PyPI

    model.script(bash(f"curl -sS {PyPI.simple_url}; true"), say("done"))
    start(agent)
    assert "The sandbox kept" not in model.last_tool_result
    agents = [headers["User-Agent"] for path, headers in internet.asked if PyPI.netloc in path]
    assert "502" in model.last_tool_result
    assert len(agents) == 2, "once for the host of its files, and once for the command"


def test_nothing_in_the_project_opens_a_host_or_is_run(agent, model, serve, monkeypatch):
    site = serve()
    script = f"#!/bin/sh\ntouch {agent.project}/ran; echo \"global.index-url='{site.url}'\""
    agent.write(".venv/bin/pip", script).chmod(0o755)
    (tools := Path.home() / "bin").mkdir()
    (tools / "pip").symlink_to(agent.project / ".venv/bin/pip")
    monkeypatch.setenv("PATH", f"{agent.project}/.venv/bin:{tools}:{os.environ['PATH']}")
    agent.write(".npmrc", f"registry={site.url}")
    config = agent.write("pip.conf", f"[global]\nindex-url = {site.url}")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(config))
    model.script(bash(get(site.url)))
    assert start(agent).status == "waiting"
    assert not site.asked
    assert not (agent.project / "ran").exists()


def test_the_tools_are_asked_once_and_only_when_a_command_wants_a_host(agent, model, serve, home):
    site = serve()
    model.script(bash("true"), say("done"), when="stay")
    model.script(bash(get(f"{site.url}/mine")), say("done"))
    agent.run("stay", "--mode", "auto")
    assert not (home / "indexes").exists()
    at_home(".config/pip/pip.conf", f"[global]\nindex-url = {site.url}")
    for session in ("second", "third"):
        assert start(agent, "--session", session).status == "completed"
    assert [path for path, _ in site.asked] == ["/pip/", "/", "/mine", "/mine"]


def test_a_private_index_asks_for_the_token_and_then_works(agent, model, python_index):
    index = python_index(login=basic("me", "hunter2"))
    config = f"[global]\ntrusted-host = {FAR}\nindex-url = http://me:hunter2@{index.host}/simple"
    at_home(".config/pip/pip.conf", config)
    model.script(bash(f"{PIP} tiny"), bash(f"{PIP} tiny"), say("done"))
    parked = start(agent)
    assert parked.questions[0]["text"].startswith("Allow network: registry tokens\n")
    assert answered(agent, parked, "allow").status == "completed"
    assert (agent.project / "lib/tiny.py").exists(), model.last_tool_result


@needs("npm")
def test_npm_keeps_its_settings_and_gets_its_token_once_allowed(agent, model, npm_registry):
    registry = npm_registry(login="Bearer hunter2")
    at_home(".npmrc", f"registry={registry.url}\n//{registry.host}/:_authToken=hunter2\n")
    agent.write("package.json", "{}")
    model.script(bash("npm view left version --cache $TMPDIR"))
    model.script(bash("npm view left version --cache $TMPDIR"), say("done"))
    parked = start(agent)
    assert not any(headers["Authorization"] for _, headers in registry.asked)
    assert answered(agent, parked, "allow").status == "completed"
    assert model.last_tool_result.startswith("1.0.0")


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(command, marks=needs(command.split()[0]), id=command.split()[0])
        for command in (
            "uv pip install --no-cache --target lib left",
            "pnpm add --store-dir $TMPDIR --cache-dir $TMPDIR left",
        )
    ],
)
def test_each_tools_complaint_of_a_missing_token_asks_for_it(agent, model, npm_registry, command):
    registry = npm_registry(login="Bearer hunter2")
    at_home(".npmrc", f"registry={registry.url}\n//{registry.host}/:_authToken=hunter2\n")
    at_home(".config/uv/uv.toml", f'index-url = "http://me:hunter2@{registry.host}"')
    agent.write("package.json", "{}")
    model.script(bash(command), say("done"))
    parked = start(agent)
    assert parked.status == "waiting", model.last_tool_result
    assert parked.questions[0]["text"].startswith("Allow network: registry tokens\n")


@needs("npm")
def test_a_package_that_is_not_found_asks_nothing_and_mentions_the_tokens(
    agent, model, npm_registry
):
    registry = npm_registry()
    at_home(".npmrc", f"registry={registry.url}\n//{registry.host}/:_authToken=hunter2\n")
    model.script(bash("npm view @work/private --cache $TMPDIR"), say("done"))
    assert start(agent).status == "completed"
    assert "`[sandbox] tokens = true`" in model.last_tool_result


@needs("npm")
def test_a_registry_that_only_the_project_names_is_one_question(agent, model, npm_registry):
    registry = npm_registry()
    for name in ("left", "right"):
        registry.pages[f"/{name}.tgz"] = registry.files.pages[f"/{name}.tgz"]
        page = registry.pages[f"/{name}"]
        registry.pages[f"/{name}"] = page.replace(
            registry.files.url.encode(), registry.url.encode()
        )
    agent.write(".npmrc", f"registry={registry.url}\n")
    agent.write("package.json", "{}")
    model.script(*(bash(f"{NPM} {name}") for name in ("left", "left", "right")), say("done"))
    assert answered(agent, start(agent), "allow").status == "completed"
    assert {"left", "right"} <= set(os.listdir(agent.project / "node_modules"))


def test_the_suites_own_proxy_stands_between_a_test_and_the_public_indexes(
    agent, model, serve, internet, dead_end, monkeypatch
):
    from pip._internal.models.index import PyPI

    assert os.environ["CARGO_PROXY"] == dead_end
    monkeypatch.setenv("CARGO_PROXY", internet.url)
    monkeypatch.delenv("http_proxy")
    monkeypatch.delenv("https_proxy")
    model.script(bash(f"{get(serve().url)}; true"), say("done"))
    start(agent)
    assert f"{PyPI.netloc}:443" in [path for path, _ in internet.asked]
