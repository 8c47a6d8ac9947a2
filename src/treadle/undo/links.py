"""Puts back the symbolic links of a folder with no snapshot, which no mount can protect."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import count

from treadle.core.keys import Note
from treadle.undo.intervals import quoted, unquoted

# By call, while it runs: each link with its target, both quoted.
LINKS = Note[dict[str, str]]("links.{}")
PUT_BACK = (
    "[{path} is a symbolic link that undo could not bring back, so it was put back{aside}. If the "
    "task needs it changed, use `unsandboxed`, which asks the user.]"
)


def targets_of(paths: Iterable[str]) -> dict[str, str]:
    """Picks the links among the paths, as `LINKS` holds them."""
    found = {}
    for path in paths:
        with suppress(OSError):
            found[quoted(path)] = quoted(os.readlink(path))
    return found


def put_back(links: Mapping[str, str]) -> list[str]:
    """Restores those that have changed, and says so. What took a link's place gets a new name."""
    said, now = [], targets_of(map(unquoted, links))
    for name, target in links.items():
        if now.get(name) == target:
            continue
        path, aside = unquoted(name), ""
        with suppress(OSError):
            if os.path.lexists(path):
                names = (f"{path}.new{number or ''}" for number in count())
                os.rename(path, free := next(at for at in names if not os.path.lexists(at)))
                aside = f", and what had taken its place is now {free}"
            os.symlink(unquoted(target), path)
            said.append(PUT_BACK.format(path=path, aside=aside))
    return said
