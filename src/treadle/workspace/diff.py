"""Unified diffs for people, made quickly however large or repetitive the files are.

`difflib` alone can take minutes. So one linear pass finds the hunks, by looking for the nearest
place where the two sides agree again, and `difflib` only refines hunks of a modest size.
"""

import io
from collections.abc import Iterator
from difflib import SequenceMatcher

from treadle.workspace import text

CONTEXT = 3
# This many equal lines end a hunk, so two hunks never share their context.
AGREEMENT = 2 * CONTEXT + 1
MAX_HUNK_LINES = 20_000
MAX_REFINED_LINES = 1000
MAX_DIFF_CHARS = 50_000


def unified(name: str, before: bytes | None, after: bytes | None) -> str:
    """Returns the whole diff, since somebody may be asked to approve it."""
    if before == after:
        return ""
    if text.is_binary(before or b"") or text.is_binary(after or b""):
        return f"Binary file {name} differs\n"
    old, new = _split(before or b"", after or b"")
    diff = io.StringIO()
    diff.write(f"--- {'/dev/null' if before is None else name}\n")
    diff.write(f"+++ {'/dev/null' if after is None else name}\n")
    for line in _lines(old, new):
        diff.write(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
    return diff.getvalue()


def shortened(diff: str) -> str:
    """Cuts the diff of a change that has been made, which every call's result keeps in the log."""
    if len(diff) <= MAX_DIFF_CHARS:
        return diff
    return f"{diff[:MAX_DIFF_CHARS]}\n[The rest of the diff is not shown.]\n"


def _split(*contents: bytes) -> list[list[str]]:
    """Equal lines are one object, since millions of short ones would otherwise take a gigabyte."""
    one = dict[str, str]().setdefault
    return [[one(line, line) for line in io.StringIO(text.shown(data))] for data in contents]


def _lines(old: list[str], new: list[str]) -> Iterator[str]:
    i = j = 0
    while i < len(old) or j < len(new):
        if i < len(old) and j < len(new) and old[i] == new[j]:
            i, j = i + 1, j + 1
            continue
        old_end, new_end = _next_agreement(old, new, i, j)
        above, below = old[max(0, i - CONTEXT) : i], old[old_end : old_end + CONTEXT]
        old_range = _range(i - len(above), old_end + len(below))
        new_range = _range(j - len(above), new_end + len(below))
        yield f"@@ -{old_range} +{new_range} @@\n"
        yield from _marked(" ", above)
        yield from _refined(old[i:old_end], new[j:new_end])
        yield from _marked(" ", below)
        i, j = old_end, new_end


def _next_agreement(old: list[str], new: list[str], i: int, j: int) -> tuple[int, int]:
    """Finds the nearest positions from which the sides agree for a while, or else their ends."""
    in_old: dict[tuple[str, ...], int] = {}
    in_new: dict[tuple[str, ...], int] = {}
    for ahead in range(MAX_HUNK_LINES):
        old_run = tuple(old[i + ahead : i + ahead + AGREEMENT])
        new_run = tuple(new[j + ahead : j + ahead + AGREEMENT])
        in_old.setdefault(old_run, i + ahead)
        in_new.setdefault(new_run, j + ahead)
        for run in sorted((old_run, new_run), key=len, reverse=True):
            if run in in_old and run in in_new:
                return in_old[run], in_new[run]
    return len(old), len(new)


def _refined(old: list[str], new: list[str]) -> Iterator[str]:
    if len(old) + len(new) > MAX_REFINED_LINES:
        yield from _marked("-", old)
        yield from _marked("+", new)
        return
    for tag, i, old_end, j, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if tag == "equal":
            yield from _marked(" ", old[i:old_end])
        else:
            yield from _marked("-", old[i:old_end])
            yield from _marked("+", new[j:new_end])


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    return (mark + line for line in lines)


def _range(start: int, end: int) -> str:
    return f"{start + 1},{end - start}" if end > start else f"{start},0"
