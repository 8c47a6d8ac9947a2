"""What a project reaches by going up from its top, which a worktree needs beside it too."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from treadle.workspace.git import Git

MANIFESTS = (
    "package.json",
    "pnpm-workspace.yaml",
    "pyproject.toml",
    "requirements*.txt",
    "Cargo.toml",
    "go.mod",
    "go.work",
    "Gemfile",
    "Makefile",
)
_UPWARDS = re.compile(rb"(?:\.\./)+[\w@][\w.@+-]*")


def path_dependencies(git: Git, checkout: Path, folder: Path, commands: str) -> list[Path]:
    """The folders beside the user's `checkout` that are named as in `../lib`.

    The manifests in `git` count, and the `commands` that run in `folder`, a path from its top.
    """
    names = git.fields("ls-files", "-z", "--", *(f":(glob)**/{each}" for each in MANIFESTS))
    paths = [Path(name).parent / path for name in names for path in _named(git.folder / name)]
    paths += [folder / os.fsdecode(path) for path in _UPWARDS.findall(os.fsencode(commands))]
    places = dict.fromkeys(Path(os.path.normpath(checkout / path)) for path in paths)
    return [at for at in places if at.parent == checkout.parent and at != checkout and at.is_dir()]


def _named(manifest: Path) -> Iterator[str]:
    with suppress(OSError):
        if manifest.is_file():
            yield from map(os.fsdecode, _UPWARDS.findall(manifest.read_bytes()))


def node_modules_above(checkout: Path) -> Path | None:
    """Those that Node finds for a project that has none, as in a worktree inside a checkout."""
    if (checkout / "node_modules").exists() or not (checkout / "package.json").exists():
        return None
    return next(filter(os.path.isdir, (each / "node_modules" for each in checkout.parents)), None)
