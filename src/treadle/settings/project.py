"""Where a project begins, and which repository it is a checkout of."""

import os
from functools import lru_cache
from pathlib import Path

from treadle.util.git_folders import worktree_git_folder

PROJECT_FOLDER = ".treadle"
MCP_FILE = ".mcp.json"


def project_root(cwd: Path) -> Path:
    """The top of the repository, or else the directory itself."""
    return levels(cwd)[0]


def levels(cwd: Path) -> list[Path]:
    """The directories from the project's root down to `cwd`."""
    upwards = _upwards(cwd)
    for count, path in enumerate(upwards):
        if os.path.exists(f"{path}/.git"):
            return list(upwards[count::-1])
    return [cwd]


@lru_cache(256)
def _upwards(cwd: Path) -> tuple[Path, ...]:
    return (cwd, *cwd.parents)


def repository(root: Path) -> Path:
    """A path that is the same for a checkout and all of its worktrees."""
    own = worktree_git_folder(root)
    return own.parents[1] if own else root / ".git"
