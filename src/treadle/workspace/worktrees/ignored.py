"""Chooses the ignored files, such as `node_modules`, that `populate.py` copies to a worktree."""

import os
from collections.abc import Container, Iterator, Mapping
from pathlib import Path

from treadle.workspace.disposable import USELESS, holds_dependencies
from treadle.workspace.git import Git
from treadle.workspace.worktrees.copying import Survey

INCLUDE_FILE = ".worktreeinclude"
# For one ignored file or folder that holds no dependencies, and for all together.
MAX_ENTRY_BYTES = 1_000_000_000
MAX_TOTAL_BYTES = 10_000_000_000
INCLUDE_IT = f"name it in {INCLUDE_FILE}"


def status(git: Git) -> tuple[list[str], list[str]]:
    """Lists the checkout's ignored files and folders, and what else in it is not committed.

    A folder of dependencies counts as ignored even where nobody has told git so.
    """
    options = ("--porcelain", "-z", "-unormal", "--ignored=matching", "--no-renames")
    lines = git.fields("status", *options, "--ignore-submodules=dirty")
    ignored, uncommitted = set(), []
    for mark, path in ((line[:2], line[3:].rstrip("/")) for line in lines):
        if mark == "!!" or (mark == "??" and holds_dependencies(git.folder / path)):
            ignored.add(path)
        else:
            uncommitted.append(path)
    # Such a folder ignores itself from within, so git lists each thing in it.
    folders = {os.path.dirname(path) for path in ignored if path.endswith("/.gitignore")}
    for path in folders:
        has_work = any(within(other, {path}) for other in uncommitted)
        if not (has_work or git.text("ls-files", "--", f":(literal){path}")):
            ignored.add(path)
    wanted = [path for path in outermost(ignored) if os.path.basename(path) not in USELESS]
    return wanted, uncommitted


def included(git: Git, patterns: Path) -> list[str]:
    """Lists the untracked files and folders that the patterns name."""
    if not patterns.is_file():
        return []
    listing = ("ls-files", "-z", "--others", "--ignored", f"--exclude-from={patterns}")
    return outermost({path.rstrip("/") for path in git.fields(*listing, "--directory")})


def outermost(paths: set[str]) -> list[str]:
    return sorted(path for path in paths if not within(os.path.dirname(path), paths))


def within(path: str, entries: Container[str]) -> bool:
    """Whether the path is one of the entries, or lies in one."""
    while path and path != "/":
        if path in entries:
            return True
        path = os.path.dirname(path)
    return False


def too_large(surveys: Mapping[str, Survey], free: int) -> Iterator[tuple[str, str]]:
    """Yields what does not fit, and why. Dependencies get space first, and then the smallest."""

    def rank(name: str) -> tuple[bool, int]:
        return not holds_dependencies(Path(surveys[name].path)), surveys[name].size

    left = min(MAX_TOTAL_BYTES, free // 2)
    for name in sorted(surveys, key=rank):
        is_other, size = rank(name)
        if is_other and size > MAX_ENTRY_BYTES:
            yield name, f"{_gb(size)}, over the limit of {_gb(MAX_ENTRY_BYTES)}; {INCLUDE_IT}"
        elif size <= left:
            left -= size
        elif free // 2 < MAX_TOTAL_BYTES:
            yield name, f"{_gb(size)}, and the disk has only {_gb(free)} free"
        else:
            yield name, f"{_gb(size)}, past the total of {_gb(MAX_TOTAL_BYTES)}; {INCLUDE_IT}"


def _gb(size: int) -> str:
    return f"{size / 1e9:.3g} GB"
