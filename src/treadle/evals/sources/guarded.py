"""Finds the changes that `--protect` would refuse although they are in no test.

A run may not change what defines its check, or the test tool's settings. Where the real fix did,
those lines must come with the tests, or no model could pass. The rest of such a file must not.
"""

import json
import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterable, Sequence
from difflib import SequenceMatcher
from pathlib import Path

from treadle.core.errors import UsageError
from treadle.evals.sources.objects import Files, Objects
from treadle.goals import definitions, testing_settings
from treadle.goals.scope import FileState, Ignored, Scope
from treadle.workspace.git import LINK, SUBMODULE, TreeChanges

# The files through which a check's command can lead to another: makefiles, packages and scripts.
_LEADING = re.compile(
    r"(?:^|/)(?:[^/]*(?:make|just)file[^/]*|package\.json|pnpm-workspace\.yaml|[^/.]+)$"
    r"|\.(?:mk|make|inc|just|sh|bash)$",
    re.IGNORECASE,
)
MAX_LEADING = 2000

# What is guarded in a file: as a test tool's settings, and as the definition of a check.
_Guard = tuple[FileState | None, FileState | None]


class Inseparable(UsageError):
    """One change is both to guarded settings and to the rest of their file."""


def guarded_changes(
    objects: Objects,
    start: Files,
    fix: TreeChanges,
    *,
    tests: Collection[str],
    directory: str,
    until: Sequence[str],
    protect: Sequence[str],
) -> dict[str, bytes | None]:
    """Returns the files of a fix that must come with the tests.

    Each has its text with only the guarded lines changed, or None if all of the change is guarded.
    `start` is the tree with the tests applied.
    """
    with tempfile.TemporaryDirectory(prefix="treadle-") as scratch:
        root = Path(scratch).resolve()
        (root / ".git").mkdir()
        leading = sorted(filter(_LEADING.search, start), key=lambda path: path.count("/"))
        wanted = {*leading[:MAX_LEADING], *fix}
        for name, text in _texts(objects, {p: start[p] for p in wanted if p in start}).items():
            _put(root / name, text)
        fixed = _texts(objects, {path: new for path, (_, new) in fix.items() if new})
        cwd = root / directory
        scope = Scope(cwd, protect)
        watched = testing_settings.folders_over(cwd, (root / path for path in tests))
        found: dict[str, bytes | None] = {}
        # A changed makefile may call a script that has changed too.
        while True:
            defining, before = definitions.find(cwd, until, Ignored(cwd)), len(found)
            for name in sorted(fix.keys() - found.keys()):
                path = root / name
                holders = watched.intersection(path.parents[:2])
                if (holders or path in defining) and not scope.exempts(path):
                    found |= _split(name, path, fixed.get(name), _guard(path, holders, defining))
            if len(found) == before:
                return found


def _guard(
    path: Path, holders: Iterable[Path], defining: definitions.Definitions
) -> Callable[[bytes | None], _Guard]:
    """Returns a function that puts a text in the file, and says what is guarded in it."""

    def guard(text: bytes | None) -> _Guard:
        _put(path, text)
        settings = (testing_settings.settings_in(folder).get(path) for folder in holders)
        tables = defining.get(path)
        defined = None if tables is None else testing_settings.tables_in(path, sorted(tables))
        return next(filter(None, settings), None), defined

    return guard


def _split(
    name: str, path: Path, new: bytes | None, guard: Callable[[bytes | None], _Guard]
) -> dict[str, bytes | None]:
    """Makes the guarded part of a file's change, and returns it as `guarded_changes` does."""
    old = path.read_bytes() if path.is_file() else None
    before, after = guard(old), guard(new)
    if before == after:
        _put(path, old)
        return {}
    if any(state and not state.partial for state in (*before, *after)):
        return {name: None}
    if old is not None and new is not None:
        middle = _with_hunks(old, new, lambda text: guard(text) != before)
        if not _changes_other_keys(old, middle, guard) and guard(middle) == after:
            return {name: None if middle == new else middle}
    raise Inseparable(f"its change to {name} is to both the checks' settings and the code")


def _with_hunks(old: bytes, new: bytes, is_wanted: Callable[[bytes], bool]) -> bytes:
    """Makes those of the changes between two texts that are wanted when each is made alone."""
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    lines = []
    for kind, start, end, low, high in SequenceMatcher(None, before, after, False).get_opcodes():
        alone = (*before[:start], *after[low:high], *before[end:])
        is_made = kind != "equal" and is_wanted(b"".join(alone))
        lines += after[low:high] if is_made else before[start:end]
    return b"".join(lines)


def _changes_other_keys(old: bytes, new: bytes, guard: Callable[[bytes | None], _Guard]) -> bool:
    """Whether a change to JSON, which may all be on one line, touches a key that is unguarded."""
    try:
        before, after = dict(json.loads(old)), dict(json.loads(new))
    except (ValueError, TypeError):
        return False
    changed = (key for key in before | after if before.get(key) != after.get(key))
    alone = (json.dumps(before | {key: after.get(key)}).encode() for key in changed)
    return guard(old) in [guard(text) for text in alone]


def _texts(objects: Objects, files: Files) -> dict[str, bytes]:
    regular = {
        path: blob
        for path, blob in files.items()
        if blob.mode not in (LINK, SUBMODULE) and {"..", ".git"}.isdisjoint(path.split("/"))
    }
    return dict(zip(regular, objects.contents(list(regular.values())), strict=True))


def _put(path: Path, text: bytes | None) -> None:
    if text is not None and not path.is_dir() and not any(map(os.path.isfile, path.parents)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text)
    elif path.is_file():
        path.unlink()
