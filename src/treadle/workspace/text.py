"""Converts between a file's bytes and the text that the model sees, and edits it. No I/O.

The model sees UTF-8 with LF and no byte-order mark, and writes the same. What it cannot see is put
back when its text goes into a file.
"""

import re
from bisect import bisect_left
from codecs import BOM_UTF8
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from treadle.core.errors import ToolError
from treadle.core.regex import lazy_compile
from treadle.util.encodings import EXAMPLES, is_utf8
from treadle.util.encodings import is_binary as is_binary

MAX_MATCHES_NAMED = 10
MAX_REPLACEMENTS = 100_000
MAX_REPLACED_CHARS = 16_000_000
MAX_QUOTED_CHARS = 2000
# Of the lines that hold one word. A commoner word says next to nothing about where a passage is.
MAX_VOTES = 20_000
UNDECODED = "\ufffd"
UNDECODED_NOTE = (
    f"{UNDECODED} stands for bytes that are not UTF-8. If you know the file's encoding, "
    f"{EXAMPLES}, give it as `encoding`. Without it, only ASCII can be added."
)
# What can be the second byte of a character in Shift-JIS, GBK or Big5.
SECOND_BYTE = lazy_compile(rb"[\x81-\xfe][@-~]")
WORD = lazy_compile(r"\w+")


def shown(data: bytes, *, from_start: bool = True) -> str:
    return data.decode("utf-8-sig" if from_start else "utf-8", "replace").replace("\r\n", "\n")


def rewrite(old: bytes, content: str) -> bytes:
    """Encodes `content` in the style of the file that it replaces, unless it has a CRLF itself."""
    if is_binary(old):
        return content.encode()
    mark = BOM_UTF8 if old.startswith(BOM_UTF8) else b""
    body = old.removeprefix(mark)
    new = content.encode() if "\r\n" in content else _restyle(content, body, usual_ending(old))
    # Content that brings a mark of its own does not get a second.
    return new if new.startswith(mark) and not body.startswith(mark) else mark + new


class _Span(NamedTuple):
    start: int
    end: int
    number: int
    new_text: str


def replace(
    data: bytes, edits: Sequence[tuple[str, str]], everywhere: Collection[str] = ()
) -> bytes:
    """Makes every (old text, new text) edit, each matched against the original, or raises.

    Only the old texts in `everywhere` may match more than once.
    """
    pieces = data.split(b"\r\n")
    plain = b"\n".join(pieces)
    # The offsets in `plain` of the line feeds that lost a carriage return.
    shortened = [end - 1 for end in accumulate(len(piece) + 1 for piece in pieces[:-1])]

    spans = []
    for number, (old_text, new_text) in enumerate(edits, 1):
        needle = old_text.replace("\r\n", "\n").encode()
        starts = _every_match(plain, needle) if old_text in everywhere else []
        new_text = new_text.replace("\r\n", "\n")
        if len(starts) * len(new_text) > MAX_REPLACED_CHARS:
            raise ToolError(f"Edit {number}: {len(starts):,} copies of new_text are too many.")
        for start in starts or [_locate(plain, needle, f"Edit {number}")]:
            start, end = (at + bisect_left(shortened, at) for at in (start, start + len(needle)))
            spans.append(_Span(start, end, number, new_text))
    spans.sort()
    for first, second in pairwise(spans):
        if second.start < first.end:
            raise ToolError(f"Edits {first.number} and {second.number} overlap. Make them one.")

    if not is_utf8(data):
        _check_whole_characters(data, spans)

    usual = usual_ending(data)
    parts, done = [], 0
    for span in spans:
        old = data[span.start : span.end]
        ending = usual_ending(old) if b"\n" in old else usual
        parts += [data[done : span.start], _restyle(span.new_text, old, ending)]
        done = span.end
    return b"".join([*parts, data[done:]])


def _check_whole_characters(data: bytes, spans: Sequence[_Span]) -> None:
    """In an unknown encoding, what looks like a letter or a backslash can be half a character."""
    for start, _, number, new_text in spans:
        is_kept = new_text.encode()[:1] == data[start : start + 1]
        if start and not is_kept and SECOND_BYTE.match(data, start - 1):
            raise ToolError(f"Edit {number} may begin inside a character. {UNDECODED_NOTE}")


def usual_ending(data: bytes) -> bytes:
    return b"\r\n" if data.count(b"\r\n") * 2 > data.count(b"\n") else b"\n"


def _restyle(text: str, old: bytes, ending: bytes) -> bytes:
    """Encodes `text`. A line that `old` has too keeps its bytes; others end in `ending`."""
    originals: defaultdict[str, deque[bytes]] = defaultdict(deque)
    for original in old.split(b"\n")[:-1]:
        originals[original.removesuffix(b"\r").decode(errors="replace")].append(original + b"\n")
    *lines, last = text.split("\n")
    if UNDECODED in text:
        _check_told_apart(originals, Counter(lines))
    encoded = [
        same.popleft() if (same := originals.get(line)) else line.encode() + ending
        for line in lines
    ]
    old_last = old.rpartition(b"\n")[2]
    encoded.append(old_last if old_last.decode(errors="replace") == last else last.encode())
    return b"".join(encoded)


def _check_told_apart(originals: Mapping[str, deque[bytes]], wanted: Counter[str]) -> None:
    """Lines that differ only in undecoded bytes look alike. Only their order tells them apart."""
    for line, same in originals.items():
        if wanted[line] not in (0, len(same)) and len({each.rstrip() for each in same}) > 1:
            raise ToolError(f"Several different lines look like {line[:100]!r}. {UNDECODED_NOTE}")


def _every_match(plain: bytes, needle: bytes) -> list[int]:
    if needle and plain.count(needle) > MAX_REPLACEMENTS:
        raise ToolError(f"old_text matches over {MAX_REPLACEMENTS:,} times. Change it with bash.")
    return [found.start() for found in re.finditer(re.escape(needle), plain)] if needle else []


def _locate(plain: bytes, needle: bytes, label: str) -> int:
    if not needle:
        if plain.removeprefix(BOM_UTF8):
            raise ToolError(f"{label}: old_text is empty. Quote the text beside the place.")
        return len(plain)
    starts: list[int] = []
    at = -1
    while len(starts) <= MAX_MATCHES_NAMED and (at := plain.find(needle, at + 1)) >= 0:
        starts.append(at)
    if not starts:
        raise ToolError(f"{label}: old_text is not in the file. {near_match(plain, needle)}")
    if len(starts) > 1:
        lines = ", ".join(str(plain.count(b"\n", 0, at) + 1) for at in starts[:MAX_MATCHES_NAMED])
        more = " and more" if len(starts) > MAX_MATCHES_NAMED else ""
        raise ToolError(
            f"{label}: old_text matches more than once, at lines {lines}{more}. "
            "Include enough of the text around it to match once, or set replace_all."
        )
    return starts[0]


def near_match(plain: bytes, needle: bytes) -> str:
    lines = shown(plain).split("\n")
    wanted = needle.decode().strip("\n").split("\n")
    start = _likeliest_start(lines, wanted)
    if start is None:
        return "Nothing like it is either. Read the file again."
    quoted = "\n".join(lines[start : start + len(wanted)])[:MAX_QUOTED_CHARS]
    return f"{_hard_to_see(quoted, wanted)}The nearest text, from line {start + 1}, is:\n{quoted}"


def _hard_to_see(quoted: str, wanted: list[str]) -> str:
    if UNDECODED in quoted:
        return f"{UNDECODED_NOTE} "
    if "\r" in quoted:
        return "The file has carriage returns with no line feed: write each as \\r. "
    if "".join("".join(wanted).split()) in "".join(quoted.split()):
        return "Only whitespace differs, perhaps at the ends of lines. "
    return ""


def _likeliest_start(lines: list[str], wanted: list[str]) -> int | None:
    """Guesses where the passage begins: each rare word shared with a wanted line has a vote."""
    offsets = {word: offset for offset, line in enumerate(wanted) for word in WORD.findall(line)}
    starts = defaultdict(list)
    for number, line in enumerate(lines):
        for word in offsets.keys() & WORD.findall(line):
            starts[word].append(max(0, number - offsets[word]))
            if len(starts[word]) == MAX_VOTES:
                del offsets[word]
        if not offsets:
            break
    votes: defaultdict[int, float] = defaultdict(float)
    for word, guesses in sorted(starts.items()):
        for start in guesses:
            votes[start] += len(word) / len(guesses)
    return max(sorted(votes), key=votes.__getitem__, default=None)
