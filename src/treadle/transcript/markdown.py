"""Markdown in which text from a model, a tool or a file stays text."""

import re
from collections.abc import Iterable, Sequence

from treadle.core.text import plain, visible

MAX_LISTED = 50
MAX_CELLS = 20_000

_ACTIVE = re.compile(r"[\\`*_\[\]<>|~&#!$]|^[-+=]|(?<=\d)[.)](?= |$)|:(?=//)|(?<=www)\.|@")


def text(words: object) -> str:
    """Makes one line, with nothing in it that Markdown would obey."""
    return _ACTIVE.sub(r"\\\g<0>", visible(" ".join(str(words).split())))


def paragraphs(words: str) -> str:
    """Escapes prose for the front end to wrap. Anything indented keeps its shape."""
    if re.search(r"^(?:[ \t]+\S|```)", words, re.MULTILINE):
        return block(words)
    parts = re.split(r"\n\s*\n", plain(words).strip())
    return "\n\n".join("  \n".join(map(text, part.split("\n"))) for part in parts)


def code(words: object) -> str:
    """Makes inline code, for use outside tables, where a bar would end the cell."""
    line = visible(" ".join(str(words).split()))
    ticks = _longer_fence(line, 1)
    return f"{ticks} {line} {ticks}" if "`" in line else f"`{line or ' '}`"


def block(words: str) -> str:
    return fenced(words.strip("\r\n"), "text")


def fenced(words: str, language: str = "") -> str:
    fence = _longer_fence(words := plain(words).rstrip(), 3)
    return f"{fence}{language}\n{words}\n{fence}"


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [heads, ["---"] * len(heads), *([text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def listed(heading: str, items: Iterable[str]) -> str:
    """Makes a list under a heading, or nothing at all if there are no items."""
    lines = [f"- {text(item)}" for item in items]
    if (more := len(lines) - MAX_LISTED) > 0:
        lines[MAX_LISTED:] = [f"- and {more:,} more"]
    return "\n".join([f"{heading}\n", *lines]) if lines else ""


def joined(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part)


def has_too_many_cells(source: str) -> bool:
    """Whether its tables are too large to draw. A parser fills up short rows, so few bytes do."""
    cells = columns = 0
    for line in source.split("\n") if "|" in source else ():
        columns = max(columns, len(re.findall(r"-:?\s*\|", line))) if line.strip(" \t") else 0
        cells += columns
    return cells > MAX_CELLS


def _longer_fence(words: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", words))])
