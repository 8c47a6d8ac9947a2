"""Asks GitHub through `gh`. Text reaches gh as one argument, or on its input."""

import itertools
import json
import os
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from treadle.core.errors import TreadleError, UsageError
from treadle.core.text import one_line

MAX_LISTED = 100
# A loop's own pull requests may be older than all of a busy project's.
MAX_OPEN_PULLS = 100_000
GH_SECONDS = 300
SIGNED_OUT_STATUS = 4
# With these, gh would format its output for a person, or bury an error in its traffic.
FOR_A_TERMINAL = ("GH_FORCE_TTY", "GH_DEBUG", "DEBUG")
ALLOW_COLOURS = "--allow-escape-sequences"
AUTOMATION = (".github/workflows/", ".github/actions/")
NOT_JSON = "the forge's reply is not JSON"
# In the words of gh, of Go, of git, of curl and of ssh.
_OUTAGE = re.compile(
    r"(HTTP|returned error:) (5\d\d|429)|rate limit|error connecting to|dial (tcp|unix)|\bEOF\b"
    r"|connection (reset|refused|closed)|timed out|i/o timeout|handshake timeout|took over \d"
    r"|could not resolve host|failed to connect|network is (unreachable|down)|hung up unexpectedly"
    rf"|something went wrong while executing|internal server error|{NOT_JSON}",
    re.IGNORECASE,
)
# How a workflow's run, a check run or a commit status fails, in lower case.
RED = ("failure", "timed_out", "startup_failure", "error")
# A job that passes its `timeout-minutes` ends as cancelled. Only an annotation says why.
CANCELLED, TIMED_OUT = "cancelled", "exceeded the maximum execution time"
ENTERPRISE_TOKENS = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
GITHUB = "github.com"
# As git reads them: with a scheme, or else as scp does, which is ssh.
_URL = re.compile(
    r"""
    (?: (?P<scheme>[a-z+]+):// )?
    (?: [^/]*@ )?
    (?P<host>\w[\w.-]*)
    (?(scheme) (?::\d*)?/ | :(?!//) ) /*
    (?P<owner>\w[\w.-]*) / (?P<name>[\w.-]+?) (?:\.git)? /*
    """,
    re.VERBOSE | re.IGNORECASE,
)


class ForgeRepository(NamedTuple):
    host: str
    # OWNER/NAME
    name: str

    @classmethod
    def parse(cls, text: str) -> "ForgeRepository":
        """Reads HOST/OWNER/NAME."""
        return cls(*text.split("/", 1))

    @property
    def owner(self) -> str:
        return self.name.partition("/")[0]

    def __str__(self) -> str:
        return f"{self.host}/{self.name}"


class ForgeError(UsageError):
    """`gh` is missing, or would not do what it was asked."""

    @property
    def status(self) -> int | None:
        """The HTTP status that gh reported, if it got a reply."""
        found = re.search(r"\bHTTP (\d{3})\b", self.message)
        return int(found[1]) if found else None

    @property
    def is_refusal(self) -> bool:
        """Whether GitHub has answered, and would answer the same again."""
        return self.status is not None and not is_outage(self)


def is_outage(error: TreadleError) -> bool:
    """Whether gh or git failed in a way that passes by itself."""
    return bool(_OUTAGE.search(error.message))


class Forge:
    """`gh`, held to one repository whatever the other remotes and its own defaults are."""

    def __init__(
        self, repository: ForgeRepository | None, env: Mapping[str, str] = os.environ
    ) -> None:
        self.repository = repository
        self.host = repository and repository.host
        self._env = env

    @property
    def env(self) -> dict[str, str]:
        """The variables for a command that calls gh itself."""
        own = {"GH_REPO": str(self.repository)} if self.repository else {}
        return _environment(self._env, self.host) | own

    def gh(self, *arguments: str, input: str = "") -> str:
        if self.repository is None:
            return _gh(arguments, self.env, input)
        # The `pr create` of older versions reads the flag alone. In a checkout it would also run
        # `git status`, with whatever programs that config names.
        return _gh([*arguments, f"--repo={self.repository}"], self.env, input, cwd="/")

    def api(self, path: str, host: str | None = None) -> Any:
        return _decoded(_gh(["api", path], _environment(self._env, host or self.host)))

    def get(self, path: str) -> Any:
        """Reads a resource of the repository, such as `pulls/7`."""
        return self.api(self._under(path))

    def get_all(self, path: str, key: str | None = None) -> list[dict[str, Any]]:
        """Reads every page of a list, which the reply may hold under `key`."""
        # What `--paginate` prints differs between versions.
        found: list[dict[str, Any]] = []
        joint = "&" if "?" in path else "?"
        for number in itertools.count(1):
            reply = self.get(f"{path}{joint}per_page={MAX_LISTED}&page={number}")
            found += (page := reply[key] if key else reply)
            if len(page) < MAX_LISTED:
                break
        return found

    def has_timed_out(self, job: int) -> bool:
        """Whether a cancelled job of GitHub Actions ran out of time, as far as GitHub will say."""
        try:
            annotations = self.get_all(f"check-runs/{job}/annotations")
        except ForgeError as error:
            if not error.is_refusal:
                raise
            return False
        return any(TIMED_OUT in (each["message"] or "") for each in annotations)

    def job_log(self, job: int) -> str:
        asking = ["api", self._under(f"actions/jobs/{job}/logs")]
        try:
            return _gh(asking, self.env)
        except ForgeError as error:
            # Newer versions print no coloured log without the flag, and older ones refuse it.
            if ALLOW_COLOURS not in error.message:
                raise
        return _gh([*asking, ALLOW_COLOURS], self.env)

    def set_description(self, number: int, body: str) -> None:
        # The `pr edit` of older versions asks for classic projects, which GitHub has removed.
        # With `--input`, gh could not follow the redirect of a repository that has been renamed.
        asking = ["api", "--method=PATCH", "--field=body=@-", self._under(f"pulls/{number}")]
        _gh(asking, self.env, body)

    def _under(self, path: str) -> str:
        assert self.repository
        return f"repos/{self.repository.name}/{path}"

    def listed(
        self, what: str, fields: str, *flags: str, most: int = MAX_LISTED
    ) -> list[dict[str, Any]]:
        """Lists runs, issues or pull requests, newest first."""
        return [*_decoded(self.gh(what, "list", f"--json={fields}", f"--limit={most}", *flags))]

    def own_pulls(self, *flags: str) -> list[dict[str, Any]]:
        """Lists the pull requests from no fork. A fork's branch can be named like ours."""
        found = self.listed("pr", "url,headRefName,isCrossRepository", *flags, most=MAX_OPEN_PULLS)
        return [pull for pull in found if not pull["isCrossRepository"]]

    def pull_for(self, head: str) -> str | None:
        """Returns the URL of a branch's pull request, even if it was merged or closed.

        A fork's branch is written OWNER:BRANCH.
        """
        owner, _, branch = head.rpartition(":")
        flags = (f"--head={branch}", "--state=all")
        if not owner:
            return next((pull["url"] for pull in self.own_pulls(*flags)), None)
        for pull in self.listed("pr", "url,headRepositoryOwner", *flags, most=MAX_OPEN_PULLS):
            if (pull["headRepositoryOwner"] or {}).get("login", "").lower() == owner.lower():
                return str(pull["url"])
        return None

    def open_once(self, head: str, base: str, title: str, body: str, *, draft: bool = False) -> str:
        """Opens a pull request for a branch that has never had one. Returns the URL of its one."""
        if url := self.pull_for(head):
            return url
        flags = [f"--head={head}", f"--base={base}", f"--title={title}", "--body-file=-"]
        try:
            return self.gh("pr", "create", *flags, *["--draft"] * draft, input=body).strip()
        except ForgeError as error:
            # The gh of a process that was killed may have come first.
            if "already exists" in error.message and (url := self.pull_for(head)):
                return url
            raise


def login(item: dict[str, Any]) -> str:
    return str((item["author"] or {}).get("login") or "somebody")


def automation_among(paths: Iterable[str]) -> list[str]:
    """Picks the files that the forge runs, with the repository's secrets, once they are pushed."""
    return [path for path in paths if f"{path.lower()}/".startswith(AUTOMATION)]


def _environment(given: Mapping[str, str], host: str | None) -> dict[str, str]:
    env = dict(given)
    if host and (env.get("GH_HOST") or host).lower() != host:
        # They are another server's, and gh would send them to this one.
        env = {name: value for name, value in env.items() if name not in ENTERPRISE_TOKENS}
    return env | {"GH_HOST": host} if host else env


def _gh(args: Sequence[str], env: dict[str, str], input: str = "", cwd: str | None = None) -> str:
    env = {name: value for name, value in env.items() if name not in FOR_A_TERMINAL}
    env |= {"GH_PROMPT_DISABLED": "1", "NO_COLOR": "1", "CLICOLOR_FORCE": "0"}
    command = f"gh {' '.join(args[:2])}"
    try:
        done = subprocess.run(
            ["gh", *args],
            input=input.encode(errors="replace"),
            capture_output=True,
            env=env,
            cwd=cwd,
            timeout=GH_SECONDS,
        )
    except FileNotFoundError:
        raise ForgeError("gh is not installed", "Install it, and run `gh auth login`.") from None
    except subprocess.TimeoutExpired:
        raise ForgeError(f"{command} timed out after {GH_SECONDS} s") from None
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip()
        if done.returncode == SIGNED_OUT_STATUS or "HTTP 401" in reason:
            host = env.get("GH_HOST", GITHUB)
            raise ForgeError(f"gh is not signed in to {host}", f"Run `gh auth login -h {host}`.")
        raise ForgeError(f"{command} failed: {reason}")
    return done.stdout.decode(errors="replace")


def _decoded(reply: str) -> Any:
    try:
        return json.loads(reply)
    except ValueError:
        # A network's sign-in page, for one.
        raise ForgeError(f"{NOT_JSON}: {one_line(reply)}") from None


def repository_in(env: Mapping[str, str]) -> ForgeRepository | None:
    """Reads gh's variable `GH_REPO`, which is [HOST/]OWNER/NAME."""
    name = env.get("GH_REPO", "")
    host = f"{env.get('GH_HOST') or GITHUB}/" if name.count("/") == 1 else ""
    return repository_at(f"https://{host}{name}")


def repository_at(url: str) -> ForgeRepository | None:
    if not (found := _URL.fullmatch(url.strip())):
        return None
    over_ssh = "ssh" in (found["scheme"] or "ssh").lower()
    host = (_behind_alias(found["host"]) if over_ssh else found["host"]).lower()
    host = GITHUB if host == f"ssh.{GITHUB}" else host.removeprefix("www.")
    return ForgeRepository(host, f"{found['owner']}/{found['name']}")


def _behind_alias(host: str) -> str:
    """Resolves an ssh alias, as gh does for a remote but not for `--repo`."""
    try:
        # `ssh -G` makes no connection.
        done = subprocess.run(["ssh", "-G", host], stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        return host
    found = re.search(r"^hostname (\S+)", done.stdout.decode(errors="replace"), re.MULTILINE)
    return found[1] if found else host
