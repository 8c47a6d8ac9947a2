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
)
_UPWARDS = re.compile(rb"(?:\.\./)+[\w@][\w.@+-]*")


def path_dependencies(git: Git, checkout: Path) -> list[Path]:
    """The folders beside the user's `checkout` that the manifests in `git` name, as in `../lib`."""
    found = []
    for name in git.fields("ls-files", "-z", "--", *(f":(glob)**/{each}" for each in MANIFESTS)):
        for path in _named(git.folder / name):
            place = Path(os.path.normpath((checkout / name).parent / path))
            if place.parent == checkout.parent and place != checkout and place.is_dir():
                found.append(place)
    return list(dict.fromkeys(found))


def _named(manifest: Path) -> Iterator[str]:
    with suppress(OSError):
        if manifest.is_file():
            yield from map(os.fsdecode, _UPWARDS.findall(manifest.read_bytes()))


def node_modules_above(checkout: Path) -> Path | None:
    """Those that Node finds for a project that has none, as in a worktree inside a checkout."""
    if (checkout / "node_modules").exists() or not (checkout / "package.json").exists():
        return None
    return next(filter(os.path.isdir, (each / "node_modules" for each in checkout.parents)), None)
