"""Source files that were written in a worktree, and that git would leave out of its commits."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from treadle.workspace.git import joined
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


def add_anyway(worktree: Worktree, paths: Iterable[str]) -> None:
    brought = worktree.brought
    with worktree.git() as git:
        own = joined(path for path in paths if path not in brought)
        git.run("update-index", "-z", "--add", "--stdin", input=own)
