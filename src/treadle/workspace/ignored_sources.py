"""Source files that were written in a worktree, and that git would leave out of its commits."""

import os
import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from treadle.workspace import ignored
from treadle.workspace.dependencies import holds_dependencies
from treadle.workspace.git import joined
from treadle.workspace.parts import is_cache
from treadle.workspace.worktrees import Worktree

# Only code counts. Any other ignored file, such as a `.env` or a log, is meant to stay out.
SOURCE = re.compile(
    r".*\.(c|cc|cpp|h|hpp|cs|css|ex|go|html|java|[cm]?js|jsx|kt|php|py[ix]?|rb|rs|scala|sh|sql"
    r"|svelte|swift|tsx?|vue)"
)


def ignored_sources(worktree: Worktree, written: Iterable[str]) -> list[str]:
    """Of those whole paths, by their paths from its top."""
    sources = (Path(path) for path in written if SOURCE.fullmatch(path))
    names = {str(path.relative_to(worktree.path)) for path in sources if os.path.isfile(path)}
    if not names:
        return []
    with worktree.git() as git:
        wanted = (f":(literal){name}" for name in names)
        return git.fields("ls-files", "-z", "--others", "--ignored", "--exclude-standard", *wanted)


def made_and_ignored(worktree: Worktree) -> list[str]:
    """The new ignored files and folders with source in them. Most are build products."""
    with worktree.git() as git:
        brought, (entries, _) = worktree.brought, ignored.status(git)
    new = (worktree.path / path for path in entries if path not in brought)
    kept = (path for path in new if not (is_cache(path) or holds_dependencies(path)))
    return [str(path.relative_to(worktree.path)) for path in kept if _holds_source(path)]


def _holds_source(path: Path) -> bool:
    inside = (name for *_, names in os.walk(path) for name in names)
    return not path.name.startswith(".") and any(map(SOURCE.fullmatch, chain([path.name], inside)))


def add_anyway(worktree: Worktree, paths: Iterable[str]) -> None:
    brought = worktree.brought
    with worktree.git() as git:
        own = joined(path for path in paths if path not in brought)
        git.run("update-index", "-z", "--add", "--stdin", input=own)
