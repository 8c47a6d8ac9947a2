"""Finds the secrets that a text holds in base64, in hex, in a dump or in a URL's escapes.

The text is decoded, rather than each secret encoded. So learning a secret costs nothing more, and
every rule for plain text, such as those for short and cut-off values, holds for encoded text too.
Each encoding first tests the whole text at once, since almost no text has anything to find.
"""

import binascii
import re
from collections.abc import Callable, Iterator
from itertools import takewhile
from operator import eq
from urllib.parse import unquote_to_bytes

from msgspec import Struct

from treadle.core.regex import lazy_compile

Span = tuple[int, int]
# Masks the secrets in plain text, which it gets with one character for each byte.
Mask = Callable[[str], str]

# The digits that the shortest secret takes, of those that are masked everywhere.
_LEAST_BASE64, _LEAST_HEX = b"0" * 11, b"0" * 16
# Where a line is wrapped, also inside JSON, and the margin that a diff or a listing then adds.
_WRAP = r"(?:\r?\n|(?:\\r)?\\n)[ \t]*+(?:\d+[:\t])?[+>-]? ?"
_BASE64_GAP = lazy_compile(_WRAP)
_BASE64 = lazy_compile(rf"[\w+/-]++(?:{_WRAP}[\w+/-]++)*+", re.ASCII)
_LETTERS = b"abcdefghijklmnopqrstuvwxyz"
_BASE64_AS_ZEROS = bytes.maketrans(_LETTERS + _LETTERS.upper() + b"123456789+/-_", b"0" * 65)
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_HEX_GAP = lazy_compile(r"[\s:]+|\\x", re.ASCII)
_HEX = lazy_compile(r"[0-9a-fA-F]{2,}+(?:(?:[\s:]++|\\x)[0-9a-fA-F]++)*+", re.ASCII)
_HEX_AS_ZEROS = bytes.maketrans(b"123456789abcdefABCDEF", b"0" * 21)
# A row of xxd, hexdump or od, after its offset.
_ROW = lazy_compile(r"(?m)^[0-9a-f]{6,8}(:?)( [^\r\n]+)")
_PAIRS = lazy_compile(r"((?: +[0-9a-f]{2})+)(?: +[|>].*| *)")
_WORDS = lazy_compile(r"(?: +[0-9a-f]{4})+ *")
_ESCAPE = lazy_compile(r"%[0-9a-fA-F]{2}")
_URL_PART = lazy_compile(r"[!#-%(-~]+")
_URL_BYTE = lazy_compile(r"%[0-9a-fA-F]{2}|.")


class _Digits(Struct, frozen=True):
    """An encoding in which each digit stands for as many bits."""

    gap: re.Pattern[str]
    bits: int
    # How many digits make whole bytes.
    group: int
    decode: Callable[[str], bytes]
    # Digits that keep two blocks apart.
    nothing: str


def encoded_spans(text: str, mask: Mask) -> list[Span]:
    """Returns where the text has an encoded secret, in order. The spans may overlap."""
    finders = (_in_base64, _in_hex, _in_dump, _in_url)
    return sorted(span for finder in finders for span in finder(text, mask))


def from_base64(digits: str) -> bytes:
    """Decodes either alphabet, with no need of padding."""
    whole = digits.encode().translate(_URL_SAFE) + b"A" * (-len(digits) % 4)
    return binascii.a2b_base64(whole)[: len(digits) * 3 // 4]


def _from_hex(digits: str) -> bytes:
    return bytes.fromhex(digits[: len(digits) // 2 * 2])


def _in_base64(text: str, mask: Mask) -> Iterator[Span]:
    # A plain search of this is several times faster than the pattern's own.
    shape = text.encode("ascii", "replace").translate(_BASE64_AS_ZEROS)
    blocks, end = [], 0
    while (at := shape.find(_LEAST_BASE64, end)) >= 0 and (block := _BASE64.match(text, at)):
        blocks.append(block)
        end = block.end()
    return _in_blocks(blocks, _Digits(_BASE64_GAP, 6, 4, from_base64, "AAAA"), mask)


def _in_hex(text: str, mask: Mask) -> Iterator[Span]:
    shape = text.encode("ascii", "replace").translate(_HEX_AS_ZEROS, b" \t\r\n:\\x")
    found = _HEX.finditer(text) if _LEAST_HEX in shape else ()
    blocks = [block for block in found if len(block[0]) >= len(_LEAST_HEX)]
    return _in_blocks(blocks, _Digits(_HEX_GAP, 4, 2, _from_hex, "0000"), mask)


def _in_blocks(blocks: list[re.Match[str]], kind: _Digits, mask: Mask) -> Iterator[Span]:
    """Decodes from each digit that could begin a group, since other text may come first."""
    skips = range(kind.group)
    every = blocks and kind.gap.sub("", kind.nothing.join(block[0] for block in blocks))
    if not (every and _secret_in(b"\0".join(kind.decode(every[skip:]) for skip in skips), mask)):
        return
    for block in blocks:
        digits = kind.gap.sub("", block[0])
        for skip in skips:
            if span := _secret_in(kind.decode(digits[skip:]), mask):
                first, last = span[0] * 8 // kind.bits, (span[1] * 8 - 1) // kind.bits
                yield _place(block, kind, skip + first), _place(block, kind, skip + last) + 1


def _place(block: re.Match[str], kind: _Digits, digit: int) -> int:
    """Returns where a block's digit of that number stands in the text."""
    for gap in kind.gap.finditer(block[0]):
        if gap.start() > digit:
            break
        digit += len(gap[0])
    return block.start() + digit


def _in_dump(text: str, mask: Mask) -> Iterator[Span]:
    """Takes whole rows, since a row may show its bytes a second time as text."""
    rows = list(_ROW.finditer(text)) if "000" in text else []
    contents = [_row_bytes(row[2], is_xxd=bool(row[1])) for row in rows]
    if rows and (span := _secret_in(b"".join(contents), mask)):
        at = 0
        for row, content in zip(rows, contents, strict=True):
            if at < span[1] and span[0] < at + len(content):
                yield row.span(2)
            at += len(content)


def _row_bytes(row: str, *, is_xxd: bool) -> bytes:
    if is_xxd:
        return _from_hex(re.sub("[^0-9a-fA-F]", "", row.partition("  ")[0]))
    if pairs := _PAIRS.fullmatch(row):
        return bytes.fromhex(pairs[1])
    if _WORDS.fullmatch(row):
        return b"".join(bytes.fromhex(word)[::-1] for word in row.split())
    # With `-c`, each byte has four columns. What is no plain character only ends a value.
    cells = (row[at : at + 4].strip() or " " for at in range(0, len(row), 4))
    return "".join(cell if len(cell) == 1 else "\n" for cell in cells).encode(errors="replace")


def _in_url(text: str, mask: Mask) -> Iterator[Span]:
    if not ("%" in text and _ESCAPE.search(text)):
        return
    parts = [part for part in _URL_PART.finditer(text) if "%" in part[0]]
    for plus in "+ ":
        contents = [unquote_to_bytes(part[0].replace("+", plus)) for part in parts]
        if not _secret_in(b"\0".join(contents), mask):
            continue
        for part, content in zip(parts, contents, strict=True):
            if span := _secret_in(content, mask):
                places = [each.span() for each in _URL_BYTE.finditer(text, *part.span())]
                yield places[span[0]][0], places[span[1] - 1][1]


def _secret_in(data: bytes, mask: Mask) -> Span | None:
    """Returns the bytes from the start of the first secret to the end of the last."""
    text = data.decode("latin-1")
    if (masked := mask(text)) == text:
        return None
    start = min(sum(takewhile(bool, map(eq, text, masked))), len(text) - 1)
    after = sum(takewhile(bool, map(eq, reversed(text), reversed(masked))))
    return start, max(start + 1, len(text) - after)
