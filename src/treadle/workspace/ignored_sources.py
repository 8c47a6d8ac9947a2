"""Source files that were written in a worktree, and that git would leave out of its commits."""

import os
import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from treadle.workspace import disposable, ignored
from treadle.workspace.dependencies import holds_dependencies
from treadle.workspace.git import joined
from treadle.workspace.parts import is_cache
from treadle.workspace.worktrees import Worktree

# Only code counts. Any other ignored file, such as a `.env` or a log, is meant to stay out.
SOURCE = re.compile(
    r".*\.(c|cc|cpp|h|hpp|cs|css|ex|go|html|java|[cm]?js|jsx|kt|php|py[ix]?|rb|rs|scala|sh|sql"
    r"|svelte|swift|tsx?|vue)"
)
# What tests and compilers leave beside their results.
BY_PRODUCT = re.compile(
    r".*\.(log|py[co]|o|a|so|class|egg-info|tsbuildinfo)|\.?coverage(\..*)?|htmlcov|"
    r"\.(hypothesis|nyc_output|\w*cache)"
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
    return [str(path.relative_to(worktree.path)) for path in _new(worktree) if _holds_source(path)]


def ignored_results(worktree: Worktree) -> list[str]:
    """The new ignored files and folders that no build makes again, such as a run's data."""

    def is_made_again(path: Path) -> bool:
        inside = os.listdir(path) if path.is_dir() else ()
        return bool(
            BY_PRODUCT.fullmatch(path.name)
            or disposable.is_disposable(path.name, inside, in_venv=False)
            or disposable.is_likely_built(path.name, os.listdir(path.parent))
        )

    kept = (path for path in _new(worktree) if not is_made_again(path))
    return [str(path.relative_to(worktree.path)) for path in kept]


def _new(worktree: Worktree) -> list[Path]:
    with worktree.git() as git:
        brought, (entries, _) = worktree.brought, ignored.status(git)
    new = (worktree.path / path for path in entries if path not in brought)
    return [path for path in new if not (is_cache(path) or holds_dependencies(path))]


def _holds_source(path: Path) -> bool:
    inside = (name for *_, names in os.walk(path) for name in names)
    return not path.name.startswith(".") and any(map(SOURCE.fullmatch, chain([path.name], inside)))


def add_anyway(worktree: Worktree, paths: Iterable[str]) -> None:
    brought = worktree.brought
    with worktree.git() as git:
        own = joined(path for path in paths if path not in brought)
        git.run("update-index", "-z", "--add", "--stdin", input=own)
