"""The patterns of rules that are not about paths. `*` is any text, and `\\*` is a star."""

import re
from fnmatch import fnmatchcase

_AS_GLOB = {"\\*": "[*]", "[": "[[]", "?": "[?]"}
_STAR = re.compile(r"(?<!\\)\*")


def matches(pattern: str | None, text: str) -> bool:
    """`git log *` also matches a bare `git log`, and `git log:*` is another way to write it."""
    if pattern is None:
        return True
    spellings = [pattern]
    if pattern.endswith((" *", ":*")):
        spellings += [pattern[:-2], f"{pattern[:-2]} *"]
    globs = (re.sub(r"\\\*|[\[?]", lambda found: _AS_GLOB[found[0]], each) for each in spellings)
    return any(fnmatchcase(text, glob) for glob in globs)


def fixed_part(pattern: str) -> str:
    """What comes before the first wildcard."""
    return _STAR.split(pattern)[0]


def exactly(text: str) -> str:
    return text.replace("*", "\\*")
