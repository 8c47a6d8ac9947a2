"""The remote `origin` and its forge. Text reaches git and gh as one argument, or on their input."""

import json
import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from treadle.core.errors import UsageError
from treadle.workspace.git import Git, open_checkout

MAX_LISTED = 100
# A loop's own pull requests may be older than all of a busy project's.
MAX_OPEN_PULLS = 100_000
# These tell git how to reach a remote and sign in.
REACHING = ("GIT_SSH", "GIT_ASKPASS", "GIT_SSL_", "GIT_PROXY_")
# How a workflow's run, a check run or a commit status fails, in lower case.
RED = ("failure", "timed_out", "startup_failure", "error")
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

    def __str__(self) -> str:
        return f"{self.host}/{self.name}"


class ForgeError(UsageError):
    """`gh` is missing, or would not do what it was asked."""


class Forge:
    """`gh`, held to one repository whatever the other remotes and its own defaults are."""

    def __init__(self, repository: ForgeRepository | None) -> None:
        self.repository = repository
        self.host = repository and repository.host

    @property
    def env(self) -> dict[str, str]:
        """The variables for a command that calls gh itself."""
        own = {"GH_REPO": str(self.repository)} if self.repository else {}
        return _environment(self.host) | own

    def gh(self, *arguments: str, input: str = "") -> str:
        # The `pr create` of older versions reads the flag alone.
        flags = [f"--repo={self.repository}"] if self.repository else []
        return _gh([*arguments, *flags], self.env, input)

    def api(self, path: str, host: str | None = None) -> Any:
        return json.loads(_gh(["api", path], _environment(host or self.host)))

    def listed(
        self, what: str, fields: str, *flags: str, most: int = MAX_LISTED
    ) -> list[dict[str, Any]]:
        """Lists runs, issues or pull requests, newest first."""
        return [*json.loads(self.gh(what, "list", f"--json={fields}", f"--limit={most}", *flags))]

    def own_pulls(self, *flags: str) -> list[dict[str, Any]]:
        """Lists the pull requests from no fork. A fork's branch can be named like ours."""
        found = self.listed("pr", "url,headRefName,isCrossRepository", *flags, most=MAX_OPEN_PULLS)
        return [pull for pull in found if not pull["isCrossRepository"]]

    def pull_for(self, branch: str) -> str | None:
        """Returns the URL of the branch's pull request, even if it was merged or closed."""
        found = self.own_pulls(f"--head={branch}", "--state=all")
        return next((pull["url"] for pull in found), None)


def login(item: dict[str, Any]) -> str:
    return str((item["author"] or {}).get("login") or "somebody")


def _environment(host: str | None) -> dict[str, str]:
    env = dict(os.environ)
    if host and (env.get("GH_HOST") or host).lower() != host:
        # They are another server's, and gh would send them to this one.
        env = {name: value for name, value in env.items() if name not in ENTERPRISE_TOKENS}
    return env | {"GH_HOST": host} if host else env


def _gh(args: Sequence[str], env: dict[str, str], input: str = "") -> str:
    env = env | {"GH_PROMPT_DISABLED": "1", "NO_COLOR": "1", "CLICOLOR_FORCE": "0"}
    try:
        done = subprocess.run(["gh", *args], input=input.encode(), capture_output=True, env=env)
    except FileNotFoundError:
        raise ForgeError("gh is not installed", "Install it, and run `gh auth login`.") from None
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip()
        raise ForgeError(f"gh {' '.join(args[:2])} failed: {reason}")
    return done.stdout.decode(errors="replace")


class Origin:
    def __init__(self, top: Path) -> None:
        git = open_checkout(top)
        reaching = {name: value for name, value in os.environ.items() if name.startswith(REACHING)}
        # A run can write refs, and a replacement would show a commit that is not the remote's.
        git = git.with_env(**reaching, GIT_NO_REPLACE_OBJECTS="1")
        self.git = replace(git, config={**git.config, "core.quotePath": "false"})
        self.forge = Forge(origin_of(self.git))

    def default_branch(self) -> str:
        for line in self.git.text("ls-remote", "--symref", "origin", "HEAD").splitlines():
            if line.startswith("ref: refs/heads/"):
                return line.split()[1].removeprefix("refs/heads/")
        raise UsageError("origin has no default branch", "Add the recipe with --set branch=NAME.")

    def fetch(self, branch: str, ref: str) -> str:
        """Fetches a branch to `ref`, and returns its commit. It moves no ref of the user's."""
        # A run could have made it a link to one of theirs.
        self.git.run("update-ref", "--no-deref", "-d", ref)
        flags = ("--quiet", "--no-tags", "--no-write-fetch-head", "--refmap=")
        self.git.run("fetch", *flags, "origin", f"+refs/heads/{branch}:{ref}")
        return self.git.text("rev-parse", "--verify", ref)

    def propose(self, commit: str, branch: str, base: str, title: str, body: str) -> str:
        """Pushes a commit and opens its pull request, unless that is done. Returns the URL."""
        if url := self.forge.pull_for(branch):
            return url
        self.git.run("push", "--no-follow-tags", "origin", f"{commit}:refs/heads/{branch}")
        flags = (f"--head={branch}", f"--base={base}", f"--title={title}", "--body-file=-")
        return self.forge.gh("pr", "create", *flags, input=body).strip()


def origin_of(git: Git) -> ForgeRepository | None:
    """Finds the forge's repository that `origin` is. Left to itself, gh would choose `upstream`.

    None means that its URL names none, and gh has no other remote to take for it.
    """
    # The first has been through `insteadOf`, which expands a short form or leads to a mirror.
    urls = (git.text("remote", "get-url", "origin"), git.text("config", "remote.origin.url"))
    found = next(filter(None, map(repository_at, urls)), None)
    if found is None and git.text("remote") != "origin":
        raise UsageError(
            "origin's URL names no repository of a forge, so gh would work on another remote",
            "Give it one such as https://HOST/OWNER/NAME, with `git remote set-url`.",
        )
    return found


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
