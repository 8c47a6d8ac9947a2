"""What a worktree was given besides its tracked files, and how commands are pointed at it."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from treadle.workspace.disposable import holds_dependencies
from treadle.workspace.git import Git

RECORD = "copy.json"
# The folder, beside the checkout, for the copies of environments that live outside the project.
ENVIRONMENTS = "env"
HOME_SPELLINGS = ("~", "$HOME", "${HOME}", '"$HOME"', '"${HOME}"')


class WorkingCopy(Struct, frozen=True):
    """The record of what a worktree was given. It is written last, so one that has it is whole."""

    # The commit that the worktree was at.
    start: str = "HEAD"
    # The other checkouts of the repository, whose code must never stand in for the worktree's.
    checkouts: tuple[str, ...] = ()
    # Each folder that the worktree has its own copy of. One that maps to itself stays in use.
    moves: dict[str, str] = {}
    # The ignored files and folders that were copied, from the top of the worktree.
    brought: tuple[str, ...] = ()
    left_out: dict[str, str] = {}
    # The user's changes, which the worktree lacks since it starts from a commit.
    uncommitted: tuple[str, ...] = ()
    # What stays readable inside `checkouts`. None of it is source.
    readable: tuple[str, ...] = ()
    # The virtual environment that commands have, whichever shell drives the run later.
    activate: str = ""
    # Source folders that have to come before what is installed.
    python_path: tuple[str, ...] = ()
    # The links beside the worktree to what the project reaches through `..`.
    neighbours: tuple[str, ...] = ()
    # A signature of each package and ignored file as it arrived.
    installed: dict[str, str] = {}
    set_up: bool = False
    # When the last of them had arrived or been set up, in nanoseconds.
    given_at: int = 0

    def translate(self, text: str) -> str:
        return translate(text, self.moves)

    def command(self, text: str, home: str) -> str:
        """Translates a shell's command, which has its own ways to spell the `home`."""
        moves = dict(self.moves)
        for old, new in self.moves.items():
            for spelt in HOME_SPELLINGS if old.startswith(f"{home}/") else ():
                at_home = spelt + new.removeprefix(home) if new.startswith(f"{home}/") else None
                moves[spelt + old.removeprefix(home)] = at_home or new
        return translate(text, moves)

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """Returns a command's variables, with paths into the checkout leading to the worktree."""
        pointed = {name: self.translate(value) for name, value in env.items()}
        if self.activate and pointed.get("VIRTUAL_ENV") != self.activate:
            pointed["VIRTUAL_ENV"] = self.activate
            pointed["PATH"] = _search_path([f"{self.activate}/bin", pointed.get("PATH", "")])
        if self.python_path:
            pointed["PYTHONPATH"] = _search_path([pointed.get("PYTHONPATH", ""), *self.python_path])
        return pointed


def translate(text: str, moves: Mapping[str, str]) -> str:
    """Replaces each moved path in a text. `/a/b` is not in `/a/bc`, `/a/b.old` or `/x/a/b`."""
    if not any(old in text for old in moves):
        return text

    def moved(found: re.Match[str]) -> str:
        flag, old, name = found.groups()
        # In a container's /app, much that begins so is a URL's path and no file's.
        is_file = old.rfind("/") > 0 or any(os.path.lexists(at + name) for at in (old, moves[old]))
        return flag + moves[old] if is_file else found[0]

    return _pattern(tuple(moves)).sub(moved, text)


@lru_cache(64)
def _pattern(paths: tuple[str, ...]) -> re.Pattern[str]:
    longest_first = "|".join(map(re.escape, sorted(paths, key=len, reverse=True)))
    # A compiler's flag, as in -I/a/b, stands right before its path.
    before, after = r"(?<![\w.+~@})-])(-[A-Za-z]+|)", r"(?![\w+~@-]|\.\w)(?=(/[\w.-]*|))"
    return re.compile(f"{before}({longest_first}){after}")


def _search_path(folders: Iterable[str]) -> str:
    return os.pathsep.join(filter(None, folders))


def read(folder: Path) -> WorkingCopy | None:
    """Reads the record in a worktree's folder. A damaged one is none, and so is made again."""
    with suppress(FileNotFoundError, ValueError):
        status = (path := folder / RECORD).stat()
        return _parsed(path, status.st_ino, status.st_mtime_ns)
    return None


@lru_cache(64)
def _parsed(path: Path, *version: int) -> WorkingCopy:
    return msgspec.convert(json.loads(path.read_bytes()), WorkingCopy)


class CopiedFiles:
    """The ignored files that were copied into a worktree, which must stay out of its commits.

    Paths count from its top. A new file in a copied folder is the run's own, unless that folder
    holds dependencies.
    """

    def __init__(self, copy: WorkingCopy, top: Path, source: Path) -> None:
        self._entries, self._start, self._source = set(copy.brought), copy.start, source
        self._is_installed = cache(lambda entry: holds_dependencies(top / entry))

    def __contains__(self, path: str) -> bool:
        if not (entry := self._entry_of(path := path.rstrip("/"))):
            return False
        return path == entry or self._is_installed(entry) or os.path.lexists(self._source / path)

    def _entry_of(self, path: str) -> str:
        while path and path not in self._entries:
            path = os.path.dirname(path)
        return path

    def untracked(self, git: Git) -> list[str]:
        """Lists those that git does not ignore, as after an edit of `.gitignore`, by folder."""
        paths = git.untracked_paths() if self._entries else []
        entries = {path: entry for path in paths if (entry := self._entry_of(path))}
        mixed = {entry for path, entry in entries.items() if path not in self}
        return sorted({p if e in mixed else e for p, e in entries.items() if p in self})

    def uncommit(self, git: Git) -> None:
        """Takes them out of the index, and out of the commits that nobody else has yet.

        The commits from the first that added any are undone, and their changes stay staged.
        """
        if not self._entries:
            return
        theirs = Git(self._source).commit_id("HEAD") if self._source.is_dir() else None
        others = (self._start, *filter(None, [theirs]), "--remotes")
        added = ("-z", "--diff-filter=A", "--no-renames", "--name-only")
        # No path begins with a slash, so that marks each commit's parents.
        history = ("--reverse", "--first-parent", "--format=/%P", "--no-show-signature", "HEAD")
        parent = ""
        for field in git.fields("log", "--ignore-missing", *added, *history, "--not", *others):
            if field.startswith("/"):
                parent = field[1:].partition(" ")[0]
            elif parent and field.removeprefix("\n") in self:
                git.run("reset", "--quiet", "--soft", parent)
                break
        staged = git.fields("diff-index", *added, "--cached", "HEAD")
        if copies := [path for path in staged if path in self]:
            git.update_index(copies, "--force-remove")


def moved_copy(copy: WorkingCopy, old: Path, new: Path) -> WorkingCopy:
    """Updates the record for a workspace that has moved. A venv still names the old paths."""

    def moved(path: str) -> str:
        return translate(path, {str(old): str(new)})

    return replace(
        copy,
        checkouts=tuple(map(moved, copy.checkouts)),
        readable=tuple(map(moved, copy.readable)),
        moves=copy.moves | {moved(theirs): moved(own) for theirs, own in copy.moves.items()},
    )
