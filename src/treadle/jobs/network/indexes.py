"""Finds the hosts that the user's package managers install from, by asking them.

A tool names its indexes, and an index names the host of its files. The tools run with no network
and with the project out of sight, so nothing that was cloned or that a model wrote has a say.
"""

import asyncio
import fcntl
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypedDict
from urllib.parse import urljoin, urlsplit

from treadle.core.hosts import Host
from treadle.jobs.network import relay
from treadle.util import http
from treadle.util.urls import sendable_proxy

ASK_SECONDS = 30
FETCH_SECONDS = 5
KEPT_SECONDS = 24 * 3600
# For an answer that lacks something, since a tool or an index did not respond.
RETRY_SECONDS = 300
MAX_PAGE_BYTES = 1 << 16
MAX_REDIRECTS = 5
AUTHORITIES = ("PIP_CERT", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO")
# Some builds of Python for macOS come with no authorities of their own.
SYSTEM_AUTHORITIES = "/etc/ssl/cert.pem"

_URL = re.compile(r"""https?://[^\s"'`,|)]+""")
_NPM_SETTING = r"""^\W*(?:@[^\s:]+:)?registry["']?\s*[:=](.*)|^(http.*)"""
_LINK = r"""href=["']([^"']+)"""
_PYTHON_FILE = r"""href=["']([^"'#?]+\.(?:whl|tar\.gz|zip)(?:\?[^"'#]*)?)"""


class Inquiry(TypedDict):
    # The file for the answer. Its name stands for all that the answer depends on.
    cache: str
    # The program that hides folders, bwrap or sandbox-exec, and those folders.
    sandbox: str
    hidden: list[str]
    # An index on `localhost` is not reached through the proxy, so it cannot wait for a request.
    at_once: bool


class Manager(NamedTuple):
    protocol: str
    script: str
    # Finds the parts of its output that hold the indexes' URLs.
    pattern: str


MANAGERS = (
    # Only the help shows the built-in default. A machine may have pip in new environments alone.
    Manager(
        "python",
        """ask() { COLUMNS=9999 "$@" download --help && "$@" config list; }
        ask pip || ask pip3 || ask python3 -m pip ||
            { python3 -m venv "$TMPDIR/venv" && ask "$TMPDIR/venv/bin/pip"; }""",
        r"-i, --index-url .*?\(default (\S+)\)|^\S+\.(?:(?:extra-)?index-url|find-links)=(.*)",
    ),
    Manager(
        "python",
        "uv pip compile --no-cache --offline --emit-index-url --emit-find-links /dev/null",
        r"^--(?:(?:extra-)?index-url|find-links) (.*)",
    ),
    Manager("npm", "npm config list --json", _NPM_SETTING),
    Manager("npm", "pnpm config get registry && pnpm config list", _NPM_SETTING),
    Manager(
        "npm",
        """export YARN_CACHE_FOLDER="$TMPDIR"
        yarn config list || yarn config get npmRegistryServer""",
        _NPM_SETTING,
    ),
    # Stable cargo prints no settings, but with an empty cache its error says where it has looked.
    Manager(
        "cargo",
        """command -v cargo || exit
        for file in "${CARGO_HOME:-$HOME/.cargo}"/config*; do ln -s "$file" "$TMPDIR"; done
        grep -hv '^[[:space:]]*#' "$TMPDIR"/config "$TMPDIR"/config.toml
        env | grep '^CARGO_REGISTRIES_.*_INDEX='
        printf '%s\\n' 'package = { name = "a", version = "0.0.0" }' 'lib.path = "a"' \
            'dependencies.b = "1"' >"$TMPDIR/Cargo.toml"
        CARGO_HOME="$TMPDIR" CARGO_NET_RETRY=0 CARGO_NET_OFFLINE=false \
            cargo fetch --manifest-path "$TMPDIR/Cargo.toml" 2>&1""",
        r"sparse\+(http\S+)|`(http\S+/)config\.json`",
    ),
    Manager(
        "go",
        """export GOTOOLCHAIN=local
        go env GOPROXY && go env GOSUMDB | sed -e '/^off$/d' -e 's/+[^ ]*//' -e 's|^|https://|'""",
        r"(http.*)",
    ),
)


def hosts_of(inquiry: Inquiry) -> list[Host]:
    """Finds the indexes' hosts. Of sessions that ask at once, one finds them and the rest wait."""
    cache = Path(inquiry["cache"])
    cache.parent.mkdir(mode=0o700, exist_ok=True)
    with cache.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            file.seek(0)
            with suppress(ValueError):
                until, *known = json.load(file)
                if time.time() < until:
                    return [Host.parse(text) for text in known]
            hosts, whole = _find(inquiry)
            until = time.time() + (KEPT_SECONDS if whole else RETRY_SECONDS)
            file.truncate(0)
            print(json.dumps([until, *map(str, hosts)]), file=file, flush=True)
            return hosts
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)


def _find(inquiry: Inquiry) -> tuple[list[Host], bool]:
    with ThreadPoolExecutor(len(MANAGERS)) as pool:
        said = list(pool.map(lambda manager: _ask(manager, inquiry), MANAGERS))
        indexes = {
            (manager.protocol, url.rstrip("/") + "/")
            for manager, output in zip(MANAGERS, said, strict=True)
            for found in re.finditer(manager.pattern, output or "", re.MULTILINE)
            for url in _URL.findall(found[found.lastindex or 0].replace("\\n", " "))
        }
        served = list(pool.map(lambda index: _hosts_serving(*index), indexes))
    hosts = {host for each, _ in served for host in each}
    return sorted(hosts), None not in said and all(answered for _, answered in served)


def _ask(manager: Manager, inquiry: Inquiry) -> str | None:
    """Returns what the tool printed, which is nothing if it is not installed. None if it hung."""
    folder = Path(inquiry["cache"]).parent
    with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as scratch:
        try:
            return subprocess.run(
                [*_sandbox(inquiry, scratch), "/bin/sh", "-c", manager.script],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                cwd="/",
                env={**os.environ, "TMPDIR": scratch, "NO_COLOR": "1", "FORCE_COLOR": ""},
                timeout=ASK_SECONDS,
            ).stdout.decode(errors="replace")
        except subprocess.TimeoutExpired:
            return None


def _sandbox(inquiry: Inquiry, scratch: str) -> Iterator[str]:
    hidden = [path for path in inquiry["hidden"] if os.path.isdir(path)]
    yield inquiry["sandbox"]
    if sys.platform == "darwin":
        denied = " ".join(f'(subpath (param "P{number}"))' for number in range(len(hidden)))
        yield "-p"
        yield f"""(version 1) (allow default) (deny network*) (deny file-read-data {denied})
            (allow file-read-data (subpath (param "SCRATCH")))"""
        yield from (f"-DP{number}={path}" for number, path in enumerate(hidden))
        yield f"-DSCRATCH={scratch}"
    else:
        yield from ("--unshare-user", "--unshare-net", "--unshare-pid", "--die-with-parent")
        yield from ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
        yield from (word for path in hidden for word in ("--tmpfs", path))
        yield from ("--bind", scratch, scratch)
    yield "--"


def _hosts_serving(protocol: str, index: str) -> tuple[list[Host], bool]:
    """Finds the index's own host and those of its files, and says whether it could be asked."""
    try:
        own = _host(index)
    except ValueError:
        return [], True
    hosts, visits = [own], _Visits(index)
    answered = False
    with suppress(OSError, ValueError):
        if file := _some_file(protocol, index, visits):
            hosts += [*visits.hosts, _host(file)]
            # A redirect that ends in an error may have led to a page for signing in.
            if protocol != "cargo" and visits.fetch(file, 0):
                hosts += visits.hosts
        answered = True
    return [each for each in hosts if _is_here(own) or not _is_here(each)], answered


def _some_file(protocol: str, index: str, visits: "_Visits") -> str | None:
    """Asks the index where some package's file is. Its own installer is on every mirror."""
    if protocol == "npm":
        return visits.link(f"{index}npm", r'"tarball"\s*:\s*"([^"]+)')
    if protocol == "cargo":
        return visits.link(f"{index}config.json", r'"dl"\s*:\s*"([^"]+)')
    if protocol != "python":
        return None
    if file := visits.link(f"{index}pip/", _PYTHON_FILE):
        return file
    first = visits.link(index, _LINK)
    return first and (visits.link(first, _PYTHON_FILE) or visits.link(index, _PYTHON_FILE))


class _Visits:
    """Fetches pages for one index, and remembers the hosts on the way to the latest."""

    def __init__(self, index: str) -> None:
        self._index = index
        self.hosts: list[Host] = []

    def link(self, url: str, pattern: str) -> str | None:
        url, page = self.fetch(url, MAX_PAGE_BYTES) or (url, "")
        found = re.search(pattern, page)
        return found and urljoin(url, found[1].replace("&amp;", "&").replace("\\/", "/"))

    def fetch(self, url: str, size: int) -> tuple[str, str] | None:
        """The last URL and the start of its page, or None for an error."""
        self.hosts, own = [], _host(self._index)
        for _ in range(MAX_REDIRECTS):
            parts, host = urlsplit(url), _host(url)
            if _is_here(host) and not _is_here(own):
                return None
            self.hosts.append(host)
            headers = {"Accept": "text/html, */*"}
            if host == own and (login := relay.credentials_in(urlsplit(self._index))):
                headers["Authorization"] = login
            bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
            status, location, page = asyncio.run(_get(bare, headers, size))
            if status == 200:
                return url, page
            if not location:
                return None
            url = urljoin(url, location)
        return None


async def _get(url: str, headers: dict[str, str], size: int) -> tuple[int, str | None, str]:
    """The status, where the response redirects to, and the start of its body."""
    scheme = urlsplit(url).scheme
    upstream = relay.upstream_for(_host(url), scheme)
    authorities = {SYSTEM_AUTHORITIES, *filter(None, map(os.environ.get, AUTHORITIES))}
    async with http.request(
        url,
        headers,
        proxy=sendable_proxy(upstream) if upstream else None,
        limit=size,
        stall_seconds=FETCH_SECONDS,
        more_authorities=authorities if scheme == "https" else (),
    ) as response:
        page = (await response.read_all()).decode(errors="replace")
        return response.status, response.head()[1].get("location"), page


def _host(url: str) -> Host:
    parts = urlsplit(url)
    authority = parts.netloc.rpartition("@")[2]
    usual = {"http": 80, "https": 443}.get(parts.scheme, 0)
    host = Host.parse(authority if parts.port else f"{authority}:{usual}")
    if host.is_wildcard or not usual:
        raise ValueError(url)
    return host


def _is_here(host: Host) -> bool:
    return host.name.rpartition(".")[2] == "localhost" or relay.is_this_machine(host.name)
