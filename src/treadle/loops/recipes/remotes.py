"""Which of the forge's repositories `origin` is. Left to itself, gh would choose `upstream`."""

import re
import subprocess
from typing import NamedTuple

from treadle.core.errors import UsageError
from treadle.workspace.git import Git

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


class Repository(NamedTuple):
    host: str
    # OWNER/NAME
    name: str

    def __str__(self) -> str:
        return f"{self.host}/{self.name}"


def origin_of(git: Git) -> Repository | None:
    """None if its URL names none, and gh has no other remote to take for it."""
    # The first has been through `insteadOf`, which expands a short form or leads to a mirror.
    urls = (git.text("remote", "get-url", "origin"), git.text("config", "remote.origin.url"))
    found = next(filter(None, map(repository_at, urls)), None)
    if found is None and git.text("remote") != "origin":
        raise UsageError(
            "origin's URL names no repository of a forge, so gh would work on another remote",
            "Give it one such as https://HOST/OWNER/NAME, with `git remote set-url`.",
        )
    return found


def repository_at(url: str) -> Repository | None:
    if not (found := _URL.fullmatch(url.strip())):
        return None
    over_ssh = "ssh" in (found["scheme"] or "ssh").lower()
    host = (_behind_alias(found["host"]) if over_ssh else found["host"]).lower()
    host = GITHUB if host == f"ssh.{GITHUB}" else host.removeprefix("www.")
    return Repository(host, f"{found['owner']}/{found['name']}")


def _behind_alias(host: str) -> str:
    """gh does this for a remote, but not for `--repo`. `ssh -G` makes no connection."""
    try:
        done = subprocess.run(
            ["ssh", "-G", host], stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
    except OSError:
        return host
    found = re.search(r"^hostname (\S+)", done.stdout.decode(errors="replace"), re.MULTILINE)
    return found[1] if found else host
