"""Proposes a project's check, set-up and hosts from its files. Nothing is run."""

import json
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from treadle.core.errors import UsageError
from treadle.core.hosts import Host
from treadle.sessions.validation import check_text
from treadle.settings.config import project_config, read_layer
from treadle.settings.validation import read_text, read_toml
from treadle.workspace.disposable import is_venv
from treadle.workspace.git import checkout_of

# Each lock file, with the program that owns it and the words that install exactly what it lists.
NODE_LOCKS = {
    "pnpm-lock.yaml": ("pnpm", "install --frozen-lockfile"),
    "yarn.lock": ("yarn", "install --frozen-lockfile"),
    "bun.lock": ("bun", "install --frozen-lockfile"),
    "package-lock.json": ("npm", "ci"),
}
# Each file, with the check that it stands for.
BUILDERS = {
    "Cargo.toml": "cargo test",
    "go.mod": "go test ./...",
    "pom.xml": "mvn --batch-mode test",
    "gradlew": "./gradlew test",
    "CMakeLists.txt": "cmake -B build && cmake --build build && "
    "ctest --test-dir build --output-on-failure --no-tests=error",
}
RECIPES = {"GNUmakefile": "make", "Makefile": "make", "makefile": "make", "justfile": "just"}
PYTHON_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "pytest.ini")
PYTHON_TESTS = ("test*", "*/test*/", "*/*/tests/", "*/test_*")
COMPOSE_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
TEST_GROUPS = ("test", "tests", "testing", "dev")
_REGISTRY = re.compile(r"^\s*(?:@[\w-]+:)?registry\s*=\s*(\S+)", re.MULTILINE)
_INDEX = re.compile(r"^\s*(?:-i|--(?:extra-)?index-url)[\s=]+(\S+)", re.MULTILINE)
_PUBLISHED_PORT = re.compile(r"""^\s*-\s*['"]?(?:[\d.]+:)?(\d+):\d+""", re.MULTILINE)


class SetupProposal(NamedTuple):
    check: str = ""
    # Only what the checkout lacks is installed, since a worktree gets a copy of the rest.
    setup: str = ""
    hosts: tuple[str, ...] = ()


def root_to_set_up(home: Path, folder: Path) -> Path:
    """Finds the repository around the folder, whose config is to be written."""
    root = checkout_of(folder)
    if root is None:
        raise UsageError(f"{folder} is in no git repository", "Run `git init`, and commit.")
    if project_config(root).parent.resolve() == home.resolve():
        raise UsageError(f"{root} holds Treadle's home", "Run it in a project's own repository.")
    return root


def proposal_for(root: Path, folder: Path, until: str | None, setup: str | None) -> SetupProposal:
    """Proposes a config. The flags beat the project's config, which beats its other files."""
    found, path = propose(folder), project_config(root)
    if folder != root and (until or found.check):
        # The config is the whole project's, and its commands start at the top.
        enter = f"cd {shlex.quote(str(folder.relative_to(root)))} && "
        until, setup = (text and enter + text for text in (until, setup))
        found = SetupProposal(enter + found.check, found.setup and enter + found.setup, found.hosts)
    elif folder != root:
        found = propose(root)
    config = read_layer(path) if path.exists() else {}
    if not isinstance(checks := config.get("until") or found.check, str):
        checks = " && ".join(f"({each})" for each in checks)
    if not (check := (checks if until is None else until).strip()):
        raise UsageError(f"found no way to test {root}", 'Name one, as in --until "make test".')
    setup = config.get("workspace", {}).get("setup", found.setup) if setup is None else setup
    check_text(f"{check} {setup}", "check or the set-up")
    hosts = [*config.get("sandbox", {}).get("hosts", ()), *found.hosts]
    return SetupProposal(check, setup, tuple(dict.fromkeys(hosts)))


def propose(root: Path) -> SetupProposal:
    found = [each for each in (_python(root), _node(root)) if each]
    checks = [each.check for each in found if each.check]
    built = [check for name, check in BUILDERS.items() if (root / name).exists()]
    check = _recipe(root) or " && ".join(checks or built[:1])
    setup = " && ".join(each.setup for each in found if each.setup)
    return SetupProposal(check, setup, tuple(dict.fromkeys(_hosts(root))))


def _recipe(root: Path) -> str:
    for name, program in RECIPES.items():
        for target in ("test", "tests", "check"):
            if re.search(rf"^{target}\b[^:=\n.-]*:(?!=)", _text(root / name), re.MULTILINE):
                return f"{program} {target}"
    return ""


def _node(root: Path) -> SetupProposal | None:
    if not (text := _text(root / "package.json")):
        return None
    try:
        package = json.loads(text)
    except ValueError as error:
        raise UsageError(f"{root / 'package.json'} is not JSON: {error}") from None
    locked = (tool for name, tool in NODE_LOCKS.items() if (root / name).exists())
    program, install = next(locked, ("npm", "install --no-package-lock"))
    script = str(_at(package, "scripts", "test") or "")
    # What `npm init` writes only fails.
    check = f"{program} run test" if script and "no test specified" not in script else ""
    needs = any(_at(package, key) for key in ("dependencies", "devDependencies", "workspaces"))
    lacks = needs and not (root / "node_modules").exists()
    return SetupProposal(check, f"{program} {install}" if lacks else "")


def _python(root: Path) -> SetupProposal | None:
    if not any((root / name).exists() for name in PYTHON_FILES):
        return None
    has_tests = any(any(root.glob(pattern)) for pattern in PYTHON_TESTS)
    pytest = "pytest -q" if has_tests else ""
    venv = next((name for name in (".venv", "venv", "env") if is_venv(root / name)), None)

    def managed_by(tool: str) -> bool:
        # Someone who lacks the project's tool has made the environment in another way.
        return (root / f"{tool}.lock").exists() and bool(not venv or shutil.which(tool))

    if managed_by("uv"):
        return SetupProposal(pytest and f"uv run {pytest}")
    if managed_by("poetry"):
        return SetupProposal(pytest and f"poetry run {pytest}", "" if venv else "poetry install")
    if venv or not pytest:
        return SetupProposal(pytest and f"{venv}/bin/python -m {pytest}")
    wanted = " ".join(_requirements(root))
    setup = f"python3 -m venv .venv && .venv/bin/python -m pip install --quiet {wanted}"
    return SetupProposal(f".venv/bin/python -m {pytest}", setup)


def _requirements(root: Path) -> Iterator[str]:
    project = _toml(root / "pyproject.toml")
    if "project" in project or "build-system" in project or (root / "setup.py").exists():
        extras = _at(project, "project", "optional-dependencies") or ()
        extra = next((f"[{name}]" for name in TEST_GROUPS if name in extras), "")
        yield f"-e '.{extra}'"
    names = ["requirements.txt"]
    for group in TEST_GROUPS:
        names += [f"requirements-{group}.txt", f"{group}-requirements.txt"]
        names += [f"requirements/{group}.txt"]
    yield from (f"-r {name}" for name in names if (root / name).is_file())
    yield "pytest"


def _hosts(root: Path) -> Iterator[str]:
    """Yields the project's own package indexes, and the ports on which it publishes services."""
    tools = _at(_toml(root / "pyproject.toml"), "tool")
    indexes = [_at(tools, "uv", "index"), _at(tools, "poetry", "source")]
    urls = [_at(each, "url") for listed in indexes if isinstance(listed, list) for each in listed]
    urls += _REGISTRY.findall(_text(root / ".npmrc"))
    urls += [url for file in root.glob("requirements*.txt") for url in _INDEX.findall(_text(file))]
    for url in urls:
        with suppress(ValueError):
            parts = urlsplit(str(url))
            port = f":{parts.port}" if parts.port else ""
            yield from [str(Host.parse(parts.hostname + port))] if parts.hostname else ()
    for name in COMPOSE_FILES:
        yield from (f"localhost:{port}" for port in _PUBLISHED_PORT.findall(_text(root / name)))


def _at(data: Any, *keys: str) -> Any:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def _text(path: Path) -> str:
    return read_text(path) if path.is_file() else ""


def _toml(path: Path) -> dict[str, Any]:
    return read_toml(path) if path.is_file() else {}
