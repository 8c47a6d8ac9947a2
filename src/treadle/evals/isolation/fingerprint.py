"""Recognises a task's fix, and later versions of the files that it changes, by their lines."""

import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from stat import S_ISREG

from msgspec import Struct

from treadle.workspace.git import Git

MIN_LINE_CHARS = 20
# A shorter line can stand in other people's code by chance, and proves nothing alone.
UNMISTAKABLE_CHARS = 50
# Fewer than these count only together with the lines around them.
UNMISTAKABLE_LINES = 5
MAX_LINES_PER_FILE = 20
MAX_FILES = 200
# Two files are versions of one if they share half their lines, and at least so many.
MIN_SHARED_LINES = 3
MAX_FILE_BYTES = 20_000_000
_IMPORT = re.compile(rb"(from|import|use|using|#\s*include)\b|.*\brequire\(")


class ChangedFile(Struct, frozen=True):
    path: str
    # The lines that it has before the fix.
    before: frozenset[bytes]
    # The longest that the fix adds, and that the project has nowhere before it.
    added: frozenset[bytes]
    # The long ones that stay around the fix.
    context: frozenset[bytes] = frozenset()


class Fingerprint(Struct, frozen=True):
    files: tuple[ChangedFile, ...] = ()

    @property
    def lines(self) -> set[bytes]:
        return {line for file in self.files for line in file.added}

    def is_in(self, content: bytes) -> bool:
        """Whether the content has so much of what the fix adds to a file that it is no chance."""
        for file in self.files:
            found = [line for line in file.added if line in content]
            is_clear = len(found) > 1 or any(len(line) >= UNMISTAKABLE_CHARS for line in found)
            # A few common lines are in many a dependency, which could not work without that file.
            around = sum(line in content for line in file.context)
            is_clear &= len(found) >= UNMISTAKABLE_LINES or 2 * around >= len(file.context)
            if is_clear and 2 * len(found) >= len(file.added):
                return True
        return False

    def is_version(self, name: str, content: bytes) -> bool:
        """Whether a file of that name is another version of one that the fix changes."""
        lines = _lines(content)
        for file in self.files:
            if os.path.basename(file.path) == name and lines != file.before:
                shared = len(_long(file.before & lines))
                if shared >= max(MIN_SHARED_LINES, len(_long(file.before)) / 2):
                    return True
        return self.is_in(content)


def take(git: Git, top: Path, fix: str) -> Fingerprint:
    """Takes a patch's fingerprint. `git` has the task's commit, and `top` its files."""
    added = dict(list(_marked_lines(os.fsencode(fix), b"+").items())[:MAX_FILES])
    context = _marked_lines(os.fsencode(fix), b" ")
    known = _known(git, {line for lines in added.values() for line in lines})
    files = []
    for path, lines in added.items():
        new = sorted((line for line in lines if line not in known), key=len, reverse=True)
        before = _lines(content_of(top / path))
        longest = frozenset(new[:MAX_LINES_PER_FILE])
        files.append(ChangedFile(path, before, longest, frozenset(context[path])))
    return Fingerprint(tuple(files))


def content_of(file: Path) -> bytes:
    """Reads a regular file. A link, and one that is huge or cannot be read, is empty."""
    try:
        status = file.lstat()
        return (
            file.read_bytes()
            if S_ISREG(status.st_mode) and status.st_size < MAX_FILE_BYTES
            else b""
        )
    except OSError:
        return b""


def _lines(content: bytes) -> frozenset[bytes]:
    return frozenset(filter(None, map(bytes.strip, content.splitlines())))


def _long(lines: Iterable[bytes]) -> list[bytes]:
    return [line for line in lines if len(line) >= MIN_LINE_CHARS]


def _marked_lines(patch: bytes, mark: bytes) -> dict[str, set[bytes]]:
    """Returns, for each file of a patch, the long lines that begin with that mark."""
    marked: dict[str, set[bytes]] = {}
    lines: set[bytes] = set()
    for before, line in zip([b"", *patch.splitlines()], patch.splitlines(), strict=False):
        if line.startswith(b"+++ ") and before.startswith(b"--- "):
            name = line[4:].partition(b"\t")[0]
            if name.startswith(b'"'):
                name = name.strip(b'"').decode("unicode_escape").encode("latin-1")
            path = os.fsdecode(name.partition(b"/")[2])
            lines = set() if name == b"/dev/null" else marked.setdefault(path, set())
        elif line.startswith(mark) and not _IMPORT.match(text := line[1:].strip()):
            lines.update(_long([text]))
    return marked


def _known(git: Git, lines: set[bytes]) -> bytes:
    """Returns the commit's lines that hold any of these."""
    if not lines:
        return b""
    with tempfile.NamedTemporaryFile() as file:
        file.write(b"\n".join(lines))
        file.flush()
        return git.run("grep", "-hIF", "-f", file.name, "HEAD", ok=(0, 1)).stdout
