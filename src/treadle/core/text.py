"""Text from a model, a tool or a file, made safe to put on a terminal."""

import re

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Control characters, lone surrogates, and the marks that reorder text or carry it unseen.
_ACTIVE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff"
    "\u200b\u2028-\u202e\u2060-\u2069\U000e0000-\U000e007f]"
)


def visible(text: str) -> str:
    """Every character that a terminal would obey is spelt out, so nothing can be hidden."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def plain(text: str) -> str:
    """As `visible`, but without the colours and carriage returns of ordinary output."""
    return visible(_COLOUR.sub("", text).replace("\r\n", "\n"))


def one_line(text: str, width: int = 100) -> str:
    line = " ".join(visible(word[: width + 1]) for word in text.split(maxsplit=width))
    return line if len(line) <= width else line[: width - 1] + "…"
