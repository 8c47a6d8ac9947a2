"""Each real tool works offline from the user's cache, and leaves that cache as it was."""

import shlex
import sys
import threading
from pathlib import Path

import pytest

from tests.sandbox import registry, serving
from tests.sandbox.files import contents, shell
from tests.workspace.support import write
from treadle.testing import bash

pytestmark = pytest.mark.slow
every_way = pytest.mark.parametrize("way", ["overlays", "copies", "variables"], indirect=True)

PYTHON = "python -c 'import LIB; print(LIB.NAME)'"
NODE = "node -p 'require(\"LIB\")'"
CLEAN = "rm -rf node_modules .venv site; "
# For each tool, how it adds LIB, and how it installs and runs that with no registry.
TOOLS = {
    "uv": ("uv add LIB", f"{CLEAN}uv run --offline {PYTHON}"),
    "pip": (
        "pip install -t site URL/simple/LIB/LIB-1.0-py3-none-any.whl",
        f"{CLEAN}pip install -t site URL/simple/LIB/LIB-1.0-py3-none-any.whl; cd site; {PYTHON}",
    ),
    "npm": ("npm install LIB", f"{CLEAN}npm ci --offline; {NODE}"),
    "pnpm": ("pnpm add LIB", f"pnpm install --offline; {CLEAN}pnpm install --offline; {NODE}"),
    "yarn": ("yarn add LIB", f"{CLEAN}yarn install --offline; {NODE}"),
    "cargo": (
        "echo 'LIB = \"1\"' >> Cargo.toml; cargo fetch",
        "echo 'fn main() { println!(\"{}\", LIB::NAME) }' > src/main.rs; cargo run --offline",
    ),
    "go": (
        "go get example.invalid/LIB@v1.0.0",
        """echo 'package main; import "example.invalid/LIB"; func main() { println(LIB.Name) }' \
        > main.go; GOPROXY=off go run . 2>&1""",
    ),
}
PROJECTS = {
    "uv": {"pyproject.toml": '[project]\nname = "a"\nversion = "1"\nrequires-python = ">=3.9"\n'},
    "cargo": {
        "Cargo.toml": '[package]\nname = "a"\nedition = "2021"\n[dependencies]\n',
        "src/main.rs": "fn main() {}",
        ".cargo/config.toml": '[source.crates-io]\nreplace-with = "own"\n'
        '[source.own]\nregistry = "sparse+URL/crates/"\n',
    },
    "go": {"go.mod": "module a\n\ngo 1.18\n"},
    "pip": {},
}
# The same tools, with their caches somewhere else.
ELSEWHERE = {
    "uv": {".config/uv/uv.toml": 'cache-dir = "HOME/far"\n'},
    "pip": {".config/pip/pip.conf": "[global]\r\ncache-dir = ~/far\r\n"},
    "npm": {".npmrc": "cache=${HOME}/far\n"},
    "pnpm": {".config/pnpm/rc": "store-dir=HOME/far\n"},
    "yarn": {".yarnrc": 'cache-folder "HOME/far"\n'},
    "go": {".config/go/env": "GOMODCACHE=HOME/far\n"},
}


class Packages:
    def __init__(self, tool, project, folder, server):
        self.tool, self.folder, self.port = tool, folder, server.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        registry.publish(folder, self.url)
        files = PROJECTS.get(tool, {"package.json": '{"name": "a", "version": "1.0.0"}'})
        write(project, {name: text.replace("URL", self.url) for name, text in files.items()})

    def add(self, name):
        return "set -e; " + TOOLS[self.tool][0].replace("LIB", name).replace("URL", self.url)

    def use(self, name):
        return "set -e; " + TOOLS[self.tool][1].replace("LIB", name).replace("URL", self.url)

    def download(self, name):
        """Adds it from a registry in the session's own network, which lasts for one command."""
        serve = f"{sys.executable} {self.folder}/serving.py {self.folder} {self.port}"
        return f'exec 3< <(exec {serve}); trap "kill $!" EXIT; read <&3; {self.add(name)}'


@pytest.fixture
def packages(tool, need, project, monkeypatch):
    """The user's shell reaches this registry, and a confined command does not."""
    need(tool)
    (folder := Path.home() / "registry").mkdir()
    (folder / "serving.py").write_text(Path(serving.__file__).read_text())
    with serving.server(folder) as server:
        packages = Packages(tool, project, folder, server)
        settings = {
            "UV_DEFAULT_INDEX": f"{packages.url}/simple",
            "UV_PYTHON": sys.executable,
            "PIP_CONFIG_FILE": "",
            "PIP_NO_INDEX": "1",
            "PIP_TRUSTED_HOST": "127.0.0.1",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "npm_config_registry": f"{packages.url}/npm/",
            "npm_config_audit": "false",
            "npm_config_update_notifier": "false",
            "YARN_REGISTRY": f"{packages.url}/npm/",
            # Or yarn, under root, would keep its cache outside the home.
            "FAKEROOTKEY": "1",
            "YARN_DISABLE_SELF_UPDATE_CHECK": "true",
            "GOPROXY": f"{packages.url}/go",
            "GOSUMDB": "off",
            "GOFLAGS": "-modcacherw",
            "GOTOOLCHAIN": "local",
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield packages
        server.shutdown()


def warm(packages, project):
    shell(project, f"{packages.add('oldlib')}; {packages.use('oldlib')}")
    return contents(Path.home())


@every_way
@pytest.mark.parametrize("tool", TOOLS)
async def test_a_tool_uses_the_cache_and_keeps_its_downloads(way, packages, project, results):
    before = warm(packages, project)
    old, added, new = await results(
        packages.use("oldlib"), packages.download("newlib"), packages.use("newlib")
    )
    assert old.endswith("OLDLIB\n"), old
    assert new.endswith("NEWLIB\n"), added + new
    assert contents(Path.home()) == before


@every_way
@pytest.mark.parametrize("tool", TOOLS)
async def test_a_tool_works_with_no_cache_yet(way, packages, results):
    before = contents(Path.home())
    (added,) = await results(packages.download("newlib"))
    (new,) = await results(packages.use("newlib"))
    assert new.endswith("NEWLIB\n"), added + new
    assert contents(Path.home()) == before


@pytest.mark.parametrize("tool", ELSEWHERE)
async def test_a_cache_is_found_where_the_config_puts_it(way, tool, packages, project, results):
    home = Path.home()
    write(home, {name: text.replace("HOME/", f"{home}/") for name, text in ELSEWHERE[tool].items()})
    before = warm(packages, project)
    assert contents(home / "far")
    old, added, new = await results(
        packages.use("oldlib"), packages.download("newlib"), packages.use("newlib")
    )
    assert old.endswith("OLDLIB\n"), old
    assert new.endswith("NEWLIB\n"), added + new
    assert contents(home) == before


@pytest.mark.parametrize("tool", ["uv", "pnpm"])
async def test_a_dependency_that_is_a_hard_link_changes_alone(tool, packages, project, results):
    before = warm(packages, project)
    (file,) = project.glob(".venv/lib/*/*/oldlib.py" if tool == "uv" else "*/oldlib/index.js")
    assert file.stat().st_nlink > 1
    await results(f"echo patched >> {file}")
    assert "patched" in file.read_text()
    assert contents(Path.home()) == before


@pytest.mark.parametrize("tool", ["uv"])
async def test_a_server_and_a_test_share_the_cache(way, packages, project, results):
    warm(packages, project)
    later = f"uv run --offline --no-project --with newlib {PYTHON.replace('LIB', 'newlib')}"
    server = f"echo up; until [ -e go ]; do sleep 0.05; done; {later} > out 2>&1; touch done"
    *_, seen = await results(
        bash(f"uv run --offline bash -c {shlex.quote(server)}", ready="up"),
        packages.download("newlib"),
        "touch go; until [ -e done ]; do sleep 0.05; done; cat out",
    )
    assert seen.endswith("NEWLIB\n")


@every_way
async def test_git_commits_under_pre_commit(way, need, project, results):
    need("pre-commit")
    hooks = Path.home() / "hooks"
    hook = "- {id: tidy, name: tidy, entry: tidy.sh, language: script}\n"
    write(hooks, {".pre-commit-hooks.yaml": hook, "tidy.sh": '#!/bin/sh\n! grep untidy "$@"\n'})
    head = shell(hooks, "chmod +x *; git init -q; git add .; git commit -qm a; git rev-parse @")
    config = f"repos:\n- {{repo: {hooks}, rev: {head.strip()}, hooks: [{{id: tidy}}]}}\n"
    write(project, {".pre-commit-config.yaml": config})
    shell(project, f"git init; pre-commit install; git add .; git commit -m a; mv {hooks} ~/gone")
    before = contents(Path.home())
    refused, _ = await results(
        "echo untidy > b; git add b; git commit -m b",
        # What is not staged goes into the cache while the hooks run.
        "echo good > b; git add b; echo more >> b; git commit -m good",
    )
    assert "Failed" in refused
    assert shell(project, "git log --format=%s") == "good\na\n"
    assert contents(Path.home()) == before
