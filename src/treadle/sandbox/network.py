"""What a confined command can reach over the network."""

import asyncio
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from treadle.core.hosts import Host
from treadle.core.regex import lazy_compile
from treadle.jobs.job import Launch
from treadle.jobs.network.package_settings import PackageSettings
from treadle.jobs.sandbox import seatbelt
from treadle.jobs.sandbox.bubblewrap import Bubblewrap
from treadle.jobs.sandbox.detection import Backend
from treadle.jobs.sandbox.layout import Layout
from treadle.jobs.sandbox.session_resources import CLOSED, Access, SessionResources
from treadle.runtime.session import Session
from treadle.sandbox import allowed_hosts, credentials
from treadle.settings.project import project_root
from treadle.util.files import Resolver, under

if TYPE_CHECKING:
    from treadle.jobs.network.indexes import Inquiry

PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
# Yarn, from version 2 on, reads none of those.
YARN_VARIABLES = ("YARN_HTTP_PROXY", "YARN_HTTPS_PROXY")
# These outrank a proxy in a tool's own settings, which is out of a command's reach.
OVERRIDES = ("npm_config_proxy", "npm_config_https_proxy", "PIP_PROXY", "CARGO_HTTP_PROXY")
DIRECT = "localhost,127.0.0.1,::1,0.0.0.0"
MANIFESTS = ("package.json", "pyproject.toml", "setup.py", "setup.cfg", "*requirements*.txt")
# Libraries that mock HTTP in tests, and that break when the variables name a proxy.
_HTTP_MOCKS = lazy_compile(rb"""(?:^|["'\s])(?:nock|msw|httpretty|mocket|pook)\b""", re.IGNORECASE)
UNSET_PROXY = f"unset {' '.join(PROXY_VARIABLES)}"
MOCKS_ADVICE = (
    "[This project mocks HTTP, which the sandbox's proxy can disturb, so the check was run again "
    f"after `{UNSET_PROXY}`. Run its tests that way.]"
)


def offline(session: Session) -> bool:
    """Whether the run insists on a sandbox with no network, whatever the mode and the config."""
    return session.state.settings.grant.offline


def networked(session: Session) -> bool:
    return session.environment.config.sandbox.network and not offline(session)


def described(session: Session) -> str:
    """Words the reach to follow "Commands have". Answers do not change it, for the cache."""
    if networked(session):
        return "network access"
    if offline(session):
        return "only a loopback"
    config = session.environment.config.sandbox
    reached = ", ".join([*(["package indexes"] if config.indexes else []), *config.hosts])
    return f"a proxy to {reached or 'allowed hosts'} (failing on another host asks the user)"


async def connect(
    session: Session, backend: Backend, own: SessionResources, launch: Launch, layout: Layout
) -> tuple[Launch, Layout, int | None]:
    """Readies a command's network. The number is the process whose network it is to join."""
    settings, private = (
        PackageSettings(session.environment.command_env),
        isinstance(backend, Bubblewrap),
    )
    launch, layout = await asyncio.to_thread(
        credentials.withhold, session, launch, layout, settings.files, own.settings, private
    )
    if layout.network:
        return launch, layout, None
    if offline(session):
        # uv builds a project anew in each worktree, and would fail on the index before its cache.
        launch = replace(launch, env={"UV_OFFLINE": "1", **launch.env})
        return launch, layout, await own.holder(backend, CLOSED) if private else None

    untrusted = _untrusted(session)
    upstream = settings.proxy(tuple(untrusted))
    env = dict(session.environment.command_env)
    if upstream and not any(map(env.get, PROXY_VARIABLES)):
        env |= dict.fromkeys(PROXY_VARIABLES, upstream)
    inquiry = _inquiry(session, backend, settings, untrusted)
    access = Access(_hosts(session), inquiry, env, session.environment.config.far_hosts)
    holder = await own.holder(backend, access)
    names = (*PROXY_VARIABLES, *YARN_VARIABLES, *(OVERRIDES if upstream else ()))
    dropped = {"all_proxy", "npm_config_noproxy", *map(str.lower, OVERRIDES)}
    env = {name: value for name, value in launch.env.items() if name.lower() not in dropped}
    env |= dict.fromkeys(names, own.proxy_url) | {"no_proxy": DIRECT, "NO_PROXY": DIRECT}
    return replace(launch, env=env), layout, holder if private else None


def _hosts(session: Session) -> tuple[str, ...]:
    hosts = []
    for text in allowed_hosts.allowed(session):
        # The tokens are among them, and so is whatever was typed into the file of rules.
        with suppress(ValueError):
            hosts.append(str(Host.parse(text)))
    return tuple(hosts)


def _untrusted(session: Session) -> list[Path]:
    """The folders that hold what was cloned, or what a command can have written."""
    listed = [Path(path).expanduser() for path in session.environment.config.sandbox.writable]
    roots = map(project_root, (session.project, session.cwd))
    resolved = set(Resolver().all([session.runtime.home, *roots, *listed]))
    return sorted(path for path in resolved if not under(path, (*resolved - {path},)))


def _inquiry(
    session: Session, backend: Backend, settings: PackageSettings, untrusted: list[Path]
) -> "Inquiry | None":
    if not session.environment.config.sandbox.indexes:
        return None
    hidden = list(map(str, untrusted))
    return {
        "cache": str(session.runtime.home.resolve() / "indexes" / settings.digest(*hidden)),
        "sandbox": backend.bwrap if isinstance(backend, Bubblewrap) else seatbelt.PROGRAM,
        "hidden": hidden,
        "at_once": settings.mention_localhost(),
    }


def proxy_may_disturb_mocks(session: Session, directory: Path) -> bool:
    """Whether a confined command there has the proxy, in a project that mocks HTTP."""
    if networked(session) or offline(session):
        return False
    for folder in {directory, project_root(directory)}:
        for file in (path for name in MANIFESTS for path in folder.glob(name) if path.is_file()):
            with suppress(OSError):
                if _HTTP_MOCKS.search(file.read_bytes()):
                    return True
    return False
