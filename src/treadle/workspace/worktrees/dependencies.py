"""Finds what a run did to a worktree's installed packages, which no merge brings.

Installing a package is ordinary work. Editing an installed one is not: a check that passes on the
edit fails wherever the package is installed as it was published.
"""

import base64
import csv
import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from treadle.util.files import list_folder
from treadle.workspace.disposable import BYTECODE, holds_dependencies, is_venv
from treadle.workspace.worktrees.ignored_sync import ignored_entries
from treadle.workspace.worktrees.working_copy import WorkingCopy, translate
from treadle.workspace.worktrees.worktree import Worktree

PYTHON_CODE = (".py", ".pyi", ".pth")
NODE_CODE = (".js", ".cjs", ".mjs", ".ts")
# Making an environment writes these, and no package lists them.
OF_NO_PACKAGE = ("_virtualenv.py", "_virtualenv.pth", "easy-install.pth")
PUT_BACK = (
    "These files of installed packages were written by hand. No merge brings them, so a pass on "
    "them does not count:\n{}\nPut each back as it was, or install its package again, and delete "
    "any that you added. Make the change in the project's own files instead."
)


class DependencyChanges(NamedTuple):
    # Files, from the top of the worktree.
    edited: list[str]
    # The packages that the checkout lacks, or has in another version.
    installed: list[str]


def changed_dependencies(worktree: Worktree, until: float | None = None) -> DependencyChanges:
    """Finds the changes since the worktree got its packages, less the edits after that time."""
    if not (worktree.ready and (copy := worktree.copy)):
        return DependencyChanges([], [])
    search = _Search(worktree, copy, until)
    for entry in filter(holds_dependencies, ignored_entries(worktree)):
        if entry.name == "node_modules":
            search.in_node_modules(entry)
        for folder in entry.glob("lib/*/site-packages") if is_venv(entry) else ():
            search.in_site_packages(folder)
    edited = sorted(os.path.relpath(path, worktree.path) for path in search.edited)
    return DependencyChanges(edited, sorted(search.installed))


class _Search:
    def __init__(self, worktree: Worktree, copy: WorkingCopy, until: float | None) -> None:
        self._copy, self._until = copy, until
        self._back = {new: old for old, new in copy.moves.items()}
        self._back[str(worktree.path)] = str(worktree.source)
        self.edited: list[Path] = []
        self.installed: set[str] = set()

    def in_site_packages(self, folder: Path) -> None:
        """An installer lists each file that it writes, with its hash, in the package's RECORD."""
        records = list(folder.glob("*.dist-info/RECORD"))
        new = (at for at in records if self._is_touched(at) and self._original(at) is None)
        self.installed.update(at.parent.stem for at in new)
        if not (written := list(self._written(folder, PYTHON_CODE))):
            return
        hashes = self._hashes(folder, records)
        packages = {name.partition("/")[0] for name in hashes}
        # An older installer lists nothing.
        has_unlisted = any(map(self._is_touched, folder.glob("*.egg*")))
        for path in written:
            name = str(path.relative_to(folder))
            if name in hashes:
                is_edit = not any(_has_hash(path, each) for each in hashes[name])
            else:
                # Some packages generate modules among their own.
                is_generated = name.partition("/")[0] in packages or name in OF_NO_PACKAGE
                is_edit = not (is_generated or has_unlisted)
            if is_edit and not self._is_as_given(path):
                self.edited.append(path)

    def _hashes(self, folder: Path, records: list[Path]) -> dict[str, list[str]]:
        """Several packages can list one file, as those that share a namespace do."""
        hashes: dict[str, list[str]] = {}
        for name, recorded, *_ in (row for at in records for row in _rows(at) if len(row) > 1):
            # Poetry lists the project's own files by their whole paths.
            name = self._copy.translate(name) if os.path.isabs(name) else name
            hashes.setdefault(os.path.normpath(name).removeprefix(f"{folder}/"), []).append(
                recorded
            )
        return hashes

    def in_node_modules(self, folder: Path) -> None:
        """No hashes are kept here, but an installer writes a package whole, with its manifest."""
        for name, package in _node_packages(folder):
            manifest = package / "package.json"
            if self._is_touched(manifest):
                self.installed.update(() if self._is_as_given(manifest) else [name])
            elif manifest.exists() and (written := list(self._written(package, NODE_CODE))):
                # What patch-package has recorded comes with the merge.
                patches = (folder.parent / "patches").glob(f"{name.replace('/', '+')}+*.patch")
                if not any(patches):
                    # Tools generate modules there, as a compiler does for each dependency.
                    is_copy = self._original(manifest) is not None
                    known = (at for at in written if not is_copy or self._original(at) is not None)
                    self.edited += [at for at in known if not self._is_as_given(at)]

    def _is_touched(self, path: Path) -> bool:
        with suppress(OSError):
            return path.lstat().st_ctime_ns > self._copy.given_at
        return False

    def _written(self, folder: Path | str, endings: tuple[str, ...]) -> Iterator[Path]:
        """Yields the code that was written in the time. It visits every file, so it is lean."""
        for entry in list_folder(folder):
            if entry.is_dir(follow_symlinks=False):
                if entry.name not in (BYTECODE, "node_modules") and entry.name[0] != ".":
                    yield from self._written(entry.path, endings)
            elif entry.name.endswith(endings) and entry.is_file(follow_symlinks=False):
                with suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    is_later = self._until is not None and status.st_ctime > self._until
                    if status.st_ctime_ns > self._copy.given_at and not is_later:
                        yield Path(entry.path)

    def _original(self, path: Path) -> str | None:
        """Reads the file that this one is a copy of. A fleet's clone was copied from nothing."""
        theirs = Path(translate(str(path), self._back))
        return _text(theirs) if theirs != path else None

    def _is_as_given(self, path: Path) -> bool:
        original = self._original(path)
        return original is not None and _text(path) in (original, self._copy.translate(original))


def _node_packages(folder: Path) -> Iterator[tuple[str, Path]]:
    """Yields each package at any depth. A link leads to the project's own code, or into `.pnpm`."""
    for entry in list_folder(folder):
        if not entry.is_dir(follow_symlinks=False):
            continue
        path = Path(entry.path)
        if entry.name == ".pnpm":
            for each in list_folder(path):
                yield from _node_packages(Path(each.path, "node_modules"))
        elif entry.name.startswith("@"):
            yield from ((f"{entry.name}/{name}", at) for name, at in _node_packages(path))
        elif not entry.name.startswith("."):
            yield entry.name, path
            yield from _node_packages(path / "node_modules")


def _text(path: Path) -> str | None:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes()) if path.is_file() else None
    return None


def _rows(record: Path) -> list[list[str]]:
    with suppress(csv.Error):
        return list(csv.reader((_text(record) or "").splitlines()))
    return []


def _has_hash(path: Path, recorded: str) -> bool:
    """Whether the file is as a RECORD says. One that says nothing of use cannot be gainsaid."""
    kind, _, wanted = recorded.partition("=")
    with suppress(OSError, ValueError, TypeError):
        digest = hashlib.new(kind, path.read_bytes()).digest()
        return wanted.rstrip("=") in (
            base64.urlsafe_b64encode(digest).decode().rstrip("="),
            digest.hex(),
        )
    return True
