"""What git ignores in a project, and which of that is installed or built, and so nobody's work."""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from treadle.util.untrusted import open_regular
from treadle.workspace.disposable import WITHOUT_TESTS
from treadle.workspace.git import Git, GitError, checkout_of

# A shared library or bytecode is not among them: Python would import it in place of a test.
_OBJECT_SUFFIXES = frozenset({".o", ".obj", ".a", ".d", ".gcda", ".gcno", ".tsbuildinfo"})
_PROGRAM_SUFFIXES = frozenset({"", ".out", ".test"})
_PROGRAM_MAGIC = (b"\x7fELF", b"\xcf\xfa\xed\xfe")


class Ignored:
    """By the ignore files as they are when it is first asked. Outside a repository, nothing."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def __contains__(self, path: Path) -> bool:
        """Of a path that exists."""
        return path in self._listed or not self._listed.isdisjoint(path.parents)

    def would_cover(self, path: Path) -> bool:
        """Of any path."""
        return path in self or (not os.path.lexists(path) and self.has_rule_for(path))

    def has_rule_for(self, path: Path) -> bool:
        """Unlike `in`, false of a folder that only happens to hold nothing but ignored files."""
        if top := checkout_of(self._directory):
            with suppress(GitError):
                return bool(Git(top).text("check-ignore", "--", str(path), ok=(0, 1)))
        return False

    def is_product(self, path: Path, *, is_folder: bool) -> bool:
        name = path.name
        if is_folder:
            built = name in WITHOUT_TESTS or name[0] == "." or name.endswith(".egg-info")
            return built and path in self
        if path.suffix in _PROGRAM_SUFFIXES:
            return path in self and _is_compiled(path)
        return path.suffix in _OBJECT_SUFFIXES and path in self

    @cached_property
    def _listed(self) -> frozenset[Path]:
        """Git names an ignored folder without entering it."""
        if top := checkout_of(self._directory):
            with suppress(GitError):
                options = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
                found = frozenset(top / name for name in Git(top).fields("ls-files", *options))
                # A checkout that ignores the whole directory, as one of dotfiles may, has no say.
                return found - {self._directory, *self._directory.parents}
        return frozenset()


def _is_compiled(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with open_regular(path) as file:
                return file.read(4) in _PROGRAM_MAGIC
    return False
