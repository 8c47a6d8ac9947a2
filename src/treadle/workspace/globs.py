"""Globs over resolved paths.

They are matched here and not by the search program, because `rg --glob` overrides ignore files and
git's pathspecs have no braces.
"""

import os
from fnmatch import fnmatchcase

from treadle.core.errors import ToolError
from treadle.core.regex import lazy_compile

MAX_GLOB_CHARS = 1000
MAX_ALTERNATIVES = 100
BRACES = lazy_compile(r"\{([^{}]*,[^{}]*)\}")


class Glob:
    """A pattern with `*`, `?`, `[a-z]`, `{a,b}`, `**` and a leading `!`.

    With no slash, it fits at any depth.
    """

    def __init__(self, pattern: str, *folders: str) -> None:
        """The pattern may be absolute, or start from any of the folders."""
        if len(pattern) > MAX_GLOB_CHARS:
            raise ToolError(f"The glob is longer than {MAX_GLOB_CHARS} characters.")
        self._negated = pattern.startswith("!")
        pattern = pattern.removeprefix("!")
        self._choices = [_segments(choice) for choice in _expand(pattern)]
        self._starts = {os.path.join(folder, "") for folder in folders}
        if pattern.startswith("/"):
            self._starts.add("/")

    def matches(self, path: str) -> bool:
        spellings = [path[len(at) :].split("/") for at in self._starts if path.startswith(at)]
        fits = any(_fits(segments, names) for segments in self._choices for names in spellings)
        return fits != self._negated


def _expand(pattern: str) -> list[str]:
    pending, done = [pattern], []
    while pending:
        choice = pending.pop()
        if braces := BRACES.search(choice):
            before, after = choice[: braces.start()], choice[braces.end() :]
            pending += [before + option + after for option in braces[1].split(",")]
        else:
            done.append(choice)
        if len(pending) + len(done) > MAX_ALTERNATIVES:
            raise ToolError(f"The glob has more than {MAX_ALTERNATIVES} alternatives.")
    return done


def _segments(pattern: str) -> list[str]:
    segments = [segment for segment in pattern.split("/") if segment not in ("", ".")]
    if "/" not in pattern.rstrip("/"):
        segments.insert(0, "**")
    if pattern.endswith("/"):
        segments.append("**")
    return segments


def _fits(segments: list[str], names: list[str]) -> bool:
    # Each number of names that the segments so far can account for.
    reached = {0}
    for segment in segments:
        if segment == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {n + 1 for n in reached if n < len(names) and fnmatchcase(names[n], segment)}
        if not reached:
            return False
    return len(names) in reached
