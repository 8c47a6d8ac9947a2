"""Text as every front end shows it. What a model, a tool or a file wrote is made safe first."""

import os

from treadle.core.regex import lazy_compile

_COLOUR = lazy_compile(r"\x1b\[[0-9;]*m")
# Control characters, lone surrogates, and the marks that reorder text or carry it unseen.
_ACTIVE = lazy_compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff"
    "\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\U000e0000-\U000e007f]"
)


def visible(text: str) -> str:
    """Spells out every character that a terminal would obey, so that nothing can be hidden."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def plain(text: str) -> str:
    """As `visible`, but without the colours and carriage returns of ordinary output."""
    return visible(_COLOUR.sub("", text).replace("\r\n", "\n"))


def one_line(text: str, width: int = 100) -> str:
    line = " ".join(visible(word[: width + 1]) for word in text.split(maxsplit=width))
    return line if len(line) <= width else line[: width - 1] + "…"


def dollars(cost: float | None) -> str:
    """Formats a cost to the cent, or finer below a dollar. Nothing that was spent reads as 0."""
    if cost is None:
        return "cost unknown"
    if 0 < cost < 0.0001:
        return "<$0.0001"
    return f"${cost:,.2f}" if cost >= 1 else f"${cost:.4f}".removesuffix("00")


def path_text(path: str) -> str:
    """Spells out the bytes of a file's name that are not UTF-8, which JSON could not hold."""
    return os.fsencode(path).decode(errors="backslashreplace")


def counted(count: int, noun: str) -> str:
    """Puts a number before its noun, as in "1 job" and "1,200 jobs"."""
    return f"{count:,} {noun}{'es' if noun.endswith('x') else 's'}" if count != 1 else f"1 {noun}"


def duration(seconds: float) -> str:
    """Gives a length of time in its largest unit, as in 40s or 3h."""
    for unit, size in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{seconds // size:.0f}{unit}"
    return f"{max(0, int(seconds))}s"
