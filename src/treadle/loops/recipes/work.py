"""What a source is given, and what it finds."""

import hashlib
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from treadle.core.errors import UsageError
from treadle.loops.recipes.forge import Forge
from treadle.loops.recipes.ledger import Entry
from treadle.loops.recipes.plan import Plan
from treadle.workspace.git import Git


class Scene(NamedTuple):
    plan: Plan
    git: Git
    forge: Forge
    # The remote's branch, and its commit.
    branch: str
    tip: str
    # The latest work that was finished.
    last: Entry | None


class Work(NamedTuple):
    # It becomes part of a branch's name, so it holds no outsider's text.
    key: str
    title: str
    # Called only for the work that is chosen, since it may ask the forge for more.
    brief: Callable[[], str]
    version: str = ""
    # The commit that the run starts from, if it is not the tip.
    start: str | None = None


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def shell(command: str, cwd: Path, env: Mapping[str, str]) -> str:
    """Runs a command that the user agreed to, and returns its standard output."""
    done = subprocess.run(
        ["sh", "-c", command],
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode:
        raise UsageError(f"`{command}` exited with {done.returncode}", done.stderr[-1000:].strip())
    return done.stdout
