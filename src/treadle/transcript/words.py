"""Finds the words that differ between the removed and the added lines of a diff."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, pairwise
from typing import NamedTuple

MAX_LINE_CHARS = 2000
# Two lines that share less than this are different lines, not one with changed words.
MIN_LIKENESS = 0.45
# How far ahead a removed line's partner is looked for.
MAX_PARTNERS = 8
# A later removed line takes that partner if it is liker by this much.
MARGIN = 0.1

_WORD = re.compile(r"\w+|\s+|.", re.DOTALL)


class Span(NamedTuple):
    start: int
    end: int
    style: str


def replacements(rows: Sequence[tuple[int, int]]) -> Iterator[tuple[list[int], list[int]]]:
    """Yields the places of each run of removed rows, with those of the added rows after it."""
    kinds = groupby(range(len(rows)), lambda at: (bool(rows[at][0]), bool(rows[at][1])))
    runs = [(kind, list(places)) for kind, places in kinds]
    for (kind, removed), (following, added) in pairwise(runs):
        if (kind, following) == ((True, False), (False, True)):
            yield removed, added


def changed_words(texts: list[str], removed: list[int], added: list[int]) -> dict[int, list[Span]]:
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


def cost_of_comparing(text: str) -> int:
    """Each use of a word is tried against each in the other line, so a row of data costs most."""
    return sum(count * count for count in Counter(_WORD.findall(text)).values())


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
