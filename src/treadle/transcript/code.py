"""Lines of code as HTML, with their syntax, their changed words and all that is invisible in them.

Colouring runs this module as a program: a lexer can take any time over a text, and a regular
expression at work holds up every thread of its process.
"""

import html
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, pairwise
from typing import NamedTuple

import msgspec

MAX_SECONDS = 10
# Of a longer file, only the lines that are asked for are lexed.
MAX_LEXED_CHARS = 300_000
MAX_LINE_CHARS = 2000
# Two lines that share less than this are different lines, not one with changed words.
MIN_LIKENESS = 0.45
# How far ahead a removed line's partner is looked for.
MAX_PARTNERS = 8
# A later removed line takes that partner if it is liker by this much.
MARGIN = 0.1

# Controls, stray bytes, spaces that pass for the plain one, and what draws nothing or reorders.
_UNSEEN = re.compile(
    "[\x00-\x08\x0a-\x1f\x7f-\xa0\xad\u034f\u061c\u115f\u1160\u1680\u17b4\u17b5\u180b-\u180f"
    "\u2000-\u200f\u2028-\u202f\u205f-\u206f\u2800\u3000\u3164\ud800-\udfff\ufe00-\ufe0f\ufeff"
    "\uffa0\ufff0-\ufffb\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
_REORDERS = re.compile("[\u202a-\u202e\u2066-\u2069]")
_LEFTWARD = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
_PHRASE = re.compile(f"{_LEFTWARD}+(?: {_LEFTWARD}+)*")
_WORD = re.compile(r"\w+|\s+|.", re.DOTALL)
# By Pygments' name for a kind of token. Any other kind has the colour of the one that it is within.
_COLOURS = {
    "Token.Comment": "c",
    "Token.Comment.Preproc": "k",
    "Token.Comment.PreprocFile": "s",
    "Token.Keyword": "k",
    "Token.Keyword.Constant": "n",
    "Token.Operator.Word": "k",
    "Token.Literal.String": "s",
    "Token.Literal.String.Escape": "n",
    "Token.Literal.String.Interpol": "n",
    "Token.Literal.Number": "n",
    "Token.Name.Builtin": "n",
    "Token.Name.Constant": "n",
    "Token.Name.Attribute": "n",
    "Token.Name.Function": "f",
    "Token.Name.Decorator": "f",
    "Token.Name.Class": "t",
    "Token.Name.Exception": "t",
    "Token.Name.Variable": "t",
    "Token.Name.Tag": "g",
    "Token.Generic.Heading": "n",
    "Token.Generic.Subheading": "n",
}


class Span(NamedTuple):
    start: int
    end: int
    style: str


class Excerpt(msgspec.Struct):
    """Some rows of a file's diff. A row is its old and its new line's number, 0 for none."""

    name: str
    old: bytes
    new: bytes
    rows: list[tuple[int, int]]


def escaped(text: str) -> str:
    """Returns the text as HTML, in which each invisible character is a label with its code."""
    text = html.escape(text, quote=False)
    if text.isascii() and text.isprintable():
        return text
    # Words that run from right to left would otherwise take the code between them along.
    return _PHRASE.sub(r"<bdi>\g<0></bdi>", _UNSEEN.sub(_label, text))


def escaped_lines(lines: list[str]) -> list[str]:
    """As `escaped` for each, and much quicker."""
    text = html.escape("\n".join(lines), quote=False)
    is_plain = text.isascii() and text.replace("\n", "").replace("\t", "").isprintable()
    return text.split("\n") if lines and is_plain else list(map(escaped, lines))


def spelt(text: str) -> str:
    """As `escaped`, for plain text."""
    return _UNSEEN.sub(lambda found: f"<{_code(found[0])}>", text)


def reorders(text: str) -> bool:
    """Whether it has a character that makes an editor show code in another order than it runs."""
    return not text.isascii() and bool(_REORDERS.search(text))


def _code(character: str) -> str:
    code = ord(character)
    if 0xDC80 <= code <= 0xDCFF:
        return f"0x{code - 0xDC00:X}"
    return {"\r": "CR", "\n": "LF"}.get(character, f"U+{code:04X}")


def _label(found: re.Match[str]) -> str:
    ends_line = found[0] == "\r" and found.end() == len(found.string)
    return f'<span class="unseen{" ending" * ends_line}" data-code="{_code(found[0])}"></span>'


def coloured(excerpts: Sequence[Excerpt]) -> list[list[str]]:
    """Returns the HTML of each row. An excerpt that could not be coloured in time has none."""
    found: list[list[str]] = []
    asked = msgspec.msgpack.encode(excerpts)
    try:
        program = [sys.executable, "-P", "-m", __name__]
        output = subprocess.run(
            program, input=asked, capture_output=True, timeout=MAX_SECONDS
        ).stdout
    except subprocess.TimeoutExpired as error:
        output = error.stdout or b""
    found += map(msgspec.json.decode, output.split(b"\n")[:-1])
    return found + [[] for _ in excerpts[len(found) :]]


def colour(excerpt: Excerpt) -> list[str]:
    """Does the work of `coloured`, in this process."""
    old, new = (
        each.decode(errors="surrogateescape").split("\n") for each in (excerpt.old, excerpt.new)
    )
    rows = excerpt.rows
    if any(was > len(old) or now > len(new) for was, now in rows):
        return []
    old_spans = _syntax(excerpt.name, old, [was for was, now in rows if not now])
    new_spans = _syntax(excerpt.name, new, [now for _, now in rows if now])
    texts = [new[now - 1] if now else old[was - 1] for was, now in rows]
    words: dict[int, list[Span]] = {}
    for removed, added in _replacements(rows):
        words |= _changed_words(texts, removed, added)
    return [
        _marked(texts[at], new_spans.get(now, []) if now else old_spans.get(was, []), words.get(at))
        for at, (was, now) in enumerate(rows)
    ]


def _syntax(name: str, lines: list[str], wanted: list[int]) -> dict[int, list[Span]]:
    """Lexes a file from its start, so that a hunk within a long string comes out right."""
    from pygments.lexers import find_lexer_class_for_filename

    if not wanted or not (lexer := find_lexer_class_for_filename(name)):
        return {}
    number = 1 if sum(map(len, lines[: max(wanted)])) < MAX_LEXED_CHARS else min(wanted)
    rest = (
        line.removesuffix("\r") if len(line) < MAX_LINE_CHARS else ""
        for line in lines[number - 1 :]
    )
    text = "\n".join(rest)[: 2 * MAX_LEXED_CHARS] + "\n"
    found: dict[int, list[Span]] = {}
    column, last = 0, max(wanted)
    for _, kind, value in lexer().get_tokens_unprocessed(text):
        style = next(filter(None, (_COLOURS.get(str(each)) for each in kind.split()[::-1])), "")
        for at, part in enumerate(value.split("\n")):
            if at:
                number, column = number + 1, 0
            if style and part:
                found.setdefault(number, []).append(Span(column, column + len(part), style))
            column += len(part)
        if number > last:
            break
    return found


def _replacements(rows: Sequence[tuple[int, int]]) -> Iterator[tuple[list[int], list[int]]]:
    """Yields the places of each run of removed rows, with those of the added rows after it."""
    kinds = groupby(range(len(rows)), lambda at: (bool(rows[at][0]), bool(rows[at][1])))
    runs = [(kind, list(places)) for kind, places in kinds]
    for (kind, removed), (following, added) in pairwise(runs):
        if (kind, following) == ((True, False), (False, True)):
            yield removed, added


def _changed_words(texts: list[str], removed: list[int], added: list[int]) -> dict[int, list[Span]]:
    """Pairs each removed line with the likest of the next added ones, and marks what differs."""
    found: dict[int, list[Span]] = {}
    words = {
        at: _WORD.findall(texts[at]) for at in removed + added if len(texts[at]) < MAX_LINE_CHARS
    }
    added = [at for at in added if at in words]
    removed = [at for at in removed if at in words]
    for at, was in enumerate(removed, 1):
        likeness = {now: _likeness(words[was], words[now]) for now in added[:MAX_PARTNERS]}
        now = max(likeness, key=likeness.__getitem__, default=None)
        if now is None or likeness[now] < MIN_LIKENESS:
            continue
        rivals = removed[at : at + MAX_PARTNERS]
        if any(_likeness(words[each], words[now]) > likeness[now] + MARGIN for each in rivals):
            continue
        added = added[added.index(now) + 1 :]
        edits = SequenceMatcher(None, words[was], words[now], autojunk=False).get_opcodes()
        edits = [each for each in edits if each[0] != "equal"]
        found[was] = _spans(words[was], [each[1:3] for each in edits])
        found[now] = _spans(words[now], [each[3:5] for each in edits])
    return found


def _likeness(old: list[str], new: list[str]) -> float:
    was, now = ([word for word in each if not word.isspace()] for each in (old, new))
    return SequenceMatcher(None, was, now, autojunk=False).ratio()


def _spans(words: list[str], ranges: list[tuple[int, int]]) -> list[Span]:
    """Turns ranges of words into spans, and joins those that only a space parts."""
    found, text = list[Span](), "".join(words)
    for first, last in ranges:
        start, end = len("".join(words[:first])), len("".join(words[:last]))
        if start < end and found and text[found[-1].end : start].isspace():
            start = found.pop().start
        if start < end:
            found.append(Span(start, end, "w"))
    return found


def _marked(text: str, syntax: list[Span], words: list[Span] | None) -> str:
    styles = [""] * len(text) if syntax or words else []
    for start, end, style in (*syntax, *(words or ())):
        styles[start:end] = [f"{each} {style}".lstrip() for each in styles[start:end]]
    parts, start = [], 0
    for style, run in groupby(styles):
        part = escaped(text[start : (start := start + len(list(run)))])
        parts.append(f'<span class="{style}">{part}</span>' if style else part)
    return "".join(parts) or escaped(text)


if __name__ == "__main__":
    for each in msgspec.msgpack.decode(sys.stdin.buffer.read(), type=list[Excerpt]):
        sys.stdout.buffer.write(msgspec.json.encode(colour(each)) + b"\n")
        sys.stdout.flush()
