"""What a worktree was given besides its tracked files, and how commands are pointed at it."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec
from msgspec import Struct

RECORD = "copy.json"
# The folder, beside the checkout, for the copies of environments that live outside the project.
ENVIRONMENTS = "env"


class WorkingCopy(Struct, frozen=True):
    """Its record is written last, so a worktree that has one is whole."""

    # The other checkouts of the repository, whose code must never stand in for the worktree's.
    checkouts: tuple[str, ...] = ()
    # Each folder that the worktree has its own copy of. One that maps to itself stays in use.
    moves: dict[str, str] = {}
    # The ignored files and folders that were copied, from the top of the worktree.
    brought: tuple[str, ...] = ()
    left_out: dict[str, str] = {}
    submodules: tuple[str, ...] = ()
    # What stays readable inside `checkouts`. None of it is source.
    readable: tuple[str, ...] = ()
    # The copy of an environment that its tool would find by the path of the user's checkout.
    activate: str = ""
    # Source folders that have to come before what is installed.
    python_path: tuple[str, ...] = ()

    def translate(self, text: str) -> str:
        return translate(text, self.moves)

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """The variables of a command, with each path into the checkout leading to the worktree."""
        pointed = {name: self.translate(value) for name, value in env.items()}
        if self.activate and not env.get("VIRTUAL_ENV"):
            pointed["VIRTUAL_ENV"] = self.activate
            pointed["PATH"] = _search_path([f"{self.activate}/bin", pointed.get("PATH", "")])
        if self.python_path:
            pointed["PYTHONPATH"] = _search_path([pointed.get("PYTHONPATH", ""), *self.python_path])
        return pointed


def translate(text: str, moves: Mapping[str, str]) -> str:
    """Replaces whole paths only: `/a/b` is not in `/a/bc`, `/a/b.old` or `/x/a/b`."""
    if not any(old in text for old in moves):
        return text
    return _pattern(tuple(moves)).sub(lambda found: found[1] + moves[found[2]], text)


@lru_cache(64)
def _pattern(paths: tuple[str, ...]) -> re.Pattern[str]:
    longest_first = "|".join(map(re.escape, sorted(paths, key=len, reverse=True)))
    # A compiler's flag, as in -I/a/b, stands right before its path.
    return re.compile(rf"(?<![\w.+~-])(-[A-Za-z]+|)({longest_first})(?![\w+~@-]|\.\w)")


def _search_path(folders: Iterable[str]) -> str:
    return os.pathsep.join(filter(None, folders))


def read(folder: Path) -> WorkingCopy | None:
    """The record in a worktree's folder."""
    with suppress(FileNotFoundError):
        status = (path := folder / RECORD).stat()
        return _parsed(path, status.st_ino, status.st_mtime_ns)
    return None


@lru_cache(64)
def _parsed(path: Path, *version: int) -> WorkingCopy:
    return msgspec.convert(json.loads(path.read_bytes()), WorkingCopy)
