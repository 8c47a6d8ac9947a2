"""Where a project begins, which repository it is a checkout of, and which files configure it."""

import hashlib
import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from treadle.core.errors import UsageError
from treadle.core.text import path_text
from treadle.util.git_folders import is_checkout, worktree_git_folder

PROJECT_FOLDER = ".treadle"
MCP_FILE = ".mcp.json"
CLAUDE_SHARED, CLAUDE_LOCAL = ".claude/settings.json", ".claude/settings.local.json"
CLAUDE_HOOKS = ".claude/hooks"
CLAUDE_CONTROLS = (CLAUDE_SHARED, CLAUDE_LOCAL, CLAUDE_HOOKS)
# The most files that trust can cover.
MAX_ENTRIES = 5000
# Of those files together, since every run reads them all again.
MAX_BYTES = 500_000_000


def project_root(cwd: Path) -> Path:
    """The top of the repository, or else the directory itself."""
    return levels(cwd)[0]


def levels(cwd: Path) -> list[Path]:
    """The directories from the project's root down to `cwd`."""
    upwards = _upwards(cwd)
    for count, path in enumerate(upwards):
        if is_checkout(path):
            return list(upwards[count::-1])
    return [cwd]


@lru_cache(256)
def _upwards(cwd: Path) -> tuple[Path, ...]:
    return (cwd, *cwd.parents)


def repository(root: Path) -> Path:
    """A path that is the same for a checkout and all of its worktrees."""
    own = worktree_git_folder(root)
    return own.parents[1] if own else root / ".git"


def main_checkout(root: Path) -> Path:
    """The checkout that a worktree was made from, or else `root` itself."""
    folder = repository(root)
    return folder.parent if folder.name == ".git" else root


def claude_home() -> Path:
    return Path(
        os.path.abspath(os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude"))
    )


def claude_files(cwd: Path) -> list[Path]:
    """Claude Code's settings files that exist, weakest first.

    Git ignores the local one, so that of the main checkout holds in its worktrees too.
    """
    folders = levels(cwd)
    paths = [f"{claude_home()}/settings.json"]
    paths += [f"{folder}/{CLAUDE_SHARED}" for folder in folders]
    paths += [f"{folder}/{CLAUDE_LOCAL}" for folder in (main_checkout(folders[0]), *folders)]
    return [Path(path) for path in dict.fromkeys(paths) if os.path.exists(path)]


def _counts(path: Path) -> bool:
    """Whether trust covers this entry's content."""
    if not path.is_file() or path.name == ".DS_Store":
        return False
    if path.parent.name == "__pycache__" and path.suffix == ".pyc":
        # Python writes these as it runs, and checks them against the source unless they have flags.
        with path.open("rb") as file:
            return file.read(8)[4:] != bytes(4)
    return True


def hashes(root: Path, entries: Iterable[Path]) -> dict[str, str]:
    """The hash of each of the entries that trust covers, by its path from the project's root."""
    sizes = {path: path.stat().st_size for path in filter(_counts, entries)}
    if sum(sizes.values()) > MAX_BYTES:
        raise UsageError(
            f"the files to trust have over {MAX_BYTES:,} bytes, too much to check",
            f"The largest is {max(sizes, key=sizes.__getitem__)}. Move it to another folder.",
        )
    return {path_text(str(path.relative_to(root))): hash_of(path) for path in sizes}


def hash_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
