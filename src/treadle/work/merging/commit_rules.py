"""Reads what the user's own commits go through: hooks and signing, as their checkout has them."""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from treadle.goals import definitions
from treadle.goals.scope import Ignored
from treadle.workspace.git import Git

MERGE_HOOK = "pre-merge-commit"
# In the order in which they run.
HOOKS = ("pre-commit", MERGE_HOOK, "prepare-commit-msg", "commit-msg")
MAX_SCRIPT_BYTES = 200_000
# The files, in any folder, that tell a hook manager what to run.
_SETTINGS = re.compile(
    r"\.pre-commit-config\.ya?ml|prek\.toml|\.?lefthook(-local)?\.\w+|\.overcommit\.yml|\.gitlint"
    r"|\.(husky|lintstaged|commitlint|nano-staged)(rc)?(\.\w+)?|\.?simple-git-hooks\.\w+"
    r"|(husky|lint-staged|commitlint)\.config\.\w+|\.gitattributes|\.lfsconfig"
)
_FOLDERS = (".husky/", ".lefthook/", ".lefthook-local/")
_PACKAGE_TABLES = frozenset(
    {"husky", "lint-staged", "nano-staged", "simple-git-hooks", "commitlint", "pre-commit"}
)
# What a script puts before a path to make it absolute, such as `$(dirname "$0")/`.
_PREFIX = re.compile(r"""(?:\$\([^()\n]*\)|\$\{[^}\n]*\}|\$\w+|`[^`\n]*`)"?/""")
# A word where a shell, an interpreter or a hook manager expects a program.
_PROGRAM = re.compile(
    r"""(?:^|[;&|(!{\[]|"\s*:|(?<![\w./-])(?:exec|if|then|else|do|run:?|entry:|source|\.|"""
    r"""(?:ba|da|z)?sh|python[\d.]*|node|tsx|ruby|perl)(?=\s))(?=(?:\s+-\w+)*\s*["']?([\w./@+-]+))""",
    re.MULTILINE,
)
_MANAGED_COMMAND = re.compile(r"""^[\s-]*(?:entry|run):\s*["']?(.*?)["']?\s*$""", re.MULTILINE)


class CommitRules(NamedTuple):
    """The hooks and signing that a commit goes through. By default there are none."""

    hooks: tuple[str, ...] = ()
    # The hooks' folder: from the top of the checkout if it is among its files, and else absolute.
    folder: str = ""
    signs: bool = False


def read_rules(git: Git, *, diverged: bool = False) -> CommitRules:
    """Reads the checkout's hooks and whether it signs.

    As in git, the hook for merge commits applies only if both sides have new commits.
    """
    signs = git.users_setting("commit.gpgSign", "bool") == "true"
    common = git.common_folder().resolve()
    named = git.users_setting("core.hooksPath", "path")
    folder, top = (git.folder / (named or common / "hooks")).resolve(), git.folder.resolve()
    wanted = (name for name in HOOKS if diverged or name != MERGE_HOOK)
    hooks = tuple(name for name in wanted if _is_executable(folder / name))
    if folder.is_relative_to(top) and not folder.is_relative_to(common):
        folder = folder.relative_to(top)
    return CommitRules(hooks, str(folder), signs)


def _is_executable(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


class HookFiles:
    """The files of a checkout that say what its hooks do. Paths count from its top.

    They are the hooks, the settings of hook managers, and the scripts and tasks that those run.
    """

    def __init__(self, git: Git, rules: CommitRules) -> None:
        self._top = top = git.folder.resolve()
        self._folders = (*_FOLDERS, f"{rules.folder}/")
        self._read: dict[Path, str] = {}
        known = git.fields("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        starts = [top / rules.folder / name for name in rules.hooks]
        for path in (*starts, *(top / path for path in known if self._is_named_so(path))):
            self._follow(path.resolve())
        filters = git.fields("config", "-z", "--get-regexp", r"^filter\.", ok=(0, 1))
        self._follow_text("\n".join(each.partition("\n")[2] for each in filters), top)
        managed = (each for text in self._read.values() for each in _MANAGED_COMMAND.findall(text))
        scripts = (text for path, text in self._read.items() if path.suffix in ("", ".sh"))
        tasks = definitions.find(top, [*scripts, *managed], Ignored(top))
        # Of a file with tables here, only those count.
        self._tables = {os.path.relpath(path, top): tables for path, tables in tasks.items()}
        self._tables |= {os.path.relpath(path, top): set() for path in self._read}

    @property
    def scripts(self) -> Iterable[Path]:
        return self._read.keys()

    def tables_of(self, path: str) -> set[str] | None:
        """Returns which of a file's tables count. With none, all of it does. None if nothing."""
        tables = self._tables.get(path)
        if self._is_named_so(path) or tables == set():
            return set()
        is_package = os.path.basename(path) == "package.json"
        return {*(tables or ()), *_PACKAGE_TABLES} if is_package else tables

    def _is_named_so(self, path: str) -> bool:
        in_folder = f"{path}/".startswith(self._folders)
        return in_folder or bool(_SETTINGS.fullmatch(os.path.basename(path)))

    def _follow(self, path: Path) -> None:
        with suppress(OSError):
            if path not in self._read and path.is_file():
                # Its words are looked up as the names of files.
                with path.open(
                    encoding=sys.getfilesystemencoding(), errors="surrogateescape"
                ) as file:
                    text = file.read(MAX_SCRIPT_BYTES).removeprefix("\ufeff")
                self._read[path] = text = "" if "\0" in text else text
                # The lines of a program in another language are no commands.
                if path.suffix in ("", ".sh", ".bash") or _SETTINGS.fullmatch(path.name):
                    self._follow_text(text if path.name != ".gitattributes" else "", path.parent)

    def _follow_text(self, text: str, folder: Path) -> None:
        for word in set(_PROGRAM.findall(_PREFIX.sub("", text))):
            for start in (self._top, folder):
                if (path := Path(os.path.realpath(start / word))).is_relative_to(self._top):
                    self._follow(path)
