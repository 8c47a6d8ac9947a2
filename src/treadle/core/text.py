"""Text as every front end shows it. What a model, a tool or a file wrote is made safe first."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal

DiffKind = Literal["added", "removed", "same", "heading"]

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Control characters, lone surrogates, and the marks that reorder text or carry it unseen.
_ACTIVE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff"
    "\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\U000e0000-\U000e007f]"
)
_HUNK = re.compile(r"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
_SIGNS: dict[str, DiffKind] = {"+": "added", "-": "removed"}


def visible(text: str) -> str:
    """Every character that a terminal would obey is spelt out, so nothing can be hidden."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def plain(text: str) -> str:
    """As `visible`, but without the colours and carriage returns of ordinary output."""
    return visible(_COLOUR.sub("", text).replace("\r\n", "\n"))


def one_line(text: str, width: int = 100) -> str:
    line = " ".join(visible(word[: width + 1]) for word in text.split(maxsplit=width))
    return line if len(line) <= width else line[: width - 1] + "…"


def dollars(cost: float | None) -> str:
    """To the cent, or below a dollar to a hundredth of one. Nothing that was spent reads as 0."""
    if cost is None:
        return "cost unknown"
    if 0 < cost < 0.0001:
        return "<$0.0001"
    return f"${cost:,.2f}" if cost >= 1 else f"${cost:.4f}".removesuffix("00")


def diff_kinds(lines: Iterable[str]) -> Iterator[tuple[DiffKind, str]]:
    """A unified diff's lines. Only a hunk's counts tell the removal of `-- x` from a heading."""
    owed = 0
    for line in lines:
        if hunk := _HUNK.match(line):
            owed = sum(map(int, hunk.groups("1")))
        if line.startswith(("@@",) if owed > 0 else ("@@", "--- ", "+++ ")):
            yield "heading", line
        else:
            owed -= {"+": 1, "-": 1, " ": 2}.get(line[:1], 0)
            yield _SIGNS.get(line[:1], "same"), line
