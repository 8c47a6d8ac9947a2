"""Finds a checkout's git folder without running git, and the files in it that name programs."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# Git runs what these name, or follows them to another config, outside any sandbox.
CONTROLS = ("hooks", "config", "config.worktree", "commondir", "gitdir")
# A repository that a command has damaged still has one of these.
_PARTS = ("HEAD", "objects", "refs", "config")


def is_checkout(folder: Path) -> bool:
    """Whether it has a `.git`. An empty one, which some sandboxes leave, is none to git either."""
    link = f"{folder}/.git"
    if not os.path.isdir(link):
        return os.path.exists(link)
    return any(os.path.lexists(f"{link}/{name}") for name in _PARTS)


def git_folder(root: Path, *, even_broken: bool = False) -> Path | None:
    """Finds the folder with the objects and refs of the checkout at `root`.

    A command can write a `.git` where there was none. So one that points elsewhere is believed
    only of a worktree that its repository knows, or of a submodule of an enclosing repository.
    """
    link = root / ".git"
    if os.path.isdir(link):
        return None if link.is_symlink() else link
    own = gitdir_target(link)
    if own and any(own.is_relative_to(parent / ".git/modules") for parent in root.parents):
        return own
    if own := worktree_git_folder(root):
        main = own.parents[1]
        return main if even_broken or is_repository(main) else None
    return None


def worktree_git_folder(root: Path) -> Path | None:
    """Finds `.git/worktrees/NAME`, if that repository agrees that `root` is its worktree."""
    own = gitdir_target(link := root / ".git")
    is_known = own and own.parent.name == "worktrees" and gitdir_target(own / "gitdir") == link
    return own if is_known else None


def gitdir_target(file: Path) -> Path | None:
    """Reads the path in a `.git` or `gitdir` file, and resolves it."""
    with suppress(OSError, ValueError):
        if file.is_file():
            text = os.fsdecode(file.read_bytes()).removeprefix("gitdir:").strip()
            return Path(os.path.realpath(file.parent / text))
    return None


def is_repository(folder: Path) -> bool:
    return os.path.isfile(folder / "HEAD") and os.path.isdir(folder / "objects")


def control_files(folder: Path) -> Iterator[Path]:
    """Yields the `CONTROLS` of a repository, of its worktrees and of its submodules."""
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
