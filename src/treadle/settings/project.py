"""Where a project begins, and which repository it is a checkout of."""

import os
from contextlib import suppress
from pathlib import Path

PROJECT_FOLDER = ".treadle"
MCP_FILE = ".mcp.json"


def project_root(cwd: Path) -> Path:
    """The top of the repository, or else the directory itself."""
    return next((path for path in (cwd, *cwd.parents) if os.path.exists(path / ".git")), cwd)


def levels(cwd: Path) -> list[Path]:
    """The directories from the project's root down to `cwd`."""
    root = project_root(cwd)
    return [path for path in (*reversed(cwd.parents), cwd) if path.is_relative_to(root)]


def repository(root: Path) -> Path:
    """A path that is the same for a checkout and all of its worktrees."""
    marker = root / ".git"
    with suppress(OSError, ValueError, RuntimeError):
        if marker.is_file():
            entry = (root / marker.read_text().removeprefix("gitdir:").strip()).resolve()
            # Any folder can claim to be a worktree. Only the repository can say that it is one.
            listed = (entry / (entry / "gitdir").read_text().strip()).resolve()
            if entry.parent.name == "worktrees" and listed == marker:
                return entry.parent.parent
    return marker
