"""The parts of a git repository that a commit writes, and those that name programs to run."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# Git runs what these name, or follows them to another config, outside any sandbox.
CONTROLS = ("hooks", "config", "config.worktree", "commondir", "gitdir")


def git_folder(root: Path) -> Path | None:
    """The folder with the objects and refs of the checkout at `root`.

    A command can write a `.git` where there was none. So one that points elsewhere is believed
    only of a worktree that its repository knows, or of a submodule of an enclosing repository.
    """
    link = root / ".git"
    if link.is_dir():
        return None if link.is_symlink() else link
    with suppress(OSError, ValueError):
        own = _target(link)
        if any(own.is_relative_to(parent / ".git/modules") for parent in root.parents):
            return own
        main = own.parent.parent
        is_repository = (main / "HEAD").is_file() and (main / "objects").is_dir()
        if is_repository and own.parent.name == "worktrees" and _target(own / "gitdir") == link:
            return main
    return None


def control_files(folder: Path) -> Iterator[Path]:
    """Those of the repository, of its worktrees and of its submodules."""
    if (folder / "objects").is_dir():
        # Only what exists can be mounted read-only.
        with suppress(OSError):
            (folder / "hooks").mkdir(exist_ok=True)
    yield from (folder / name for name in CONTROLS)
    for inner in (*folder.glob("worktrees/*"), *_submodules(folder / "modules")):
        if not inner.is_symlink():
            yield from control_files(inner)


def undo_redirection(root: Path) -> bool:
    """Removes a `commondir` from a main git folder, where git never writes one but obeys it."""
    if folder := git_folder(root):
        with suppress(OSError):
            (folder / "commondir").unlink()
            return True
    return False


def _submodules(modules: Path) -> Iterator[Path]:
    for folder, inner, files in os.walk(modules):
        if "config" in files:
            inner.clear()
            yield Path(folder)


def _target(pointer: Path) -> Path:
    if not pointer.is_file():
        raise FileNotFoundError(pointer)
    text = os.fsdecode(pointer.read_bytes()).removeprefix("gitdir:").strip()
    return Path(os.path.realpath(pointer.parent / text))
