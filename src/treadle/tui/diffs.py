"""Draws a diff with the file's line numbers. Signs and reversed words need no colour."""

from rich.text import Text

from treadle.transcript.diffs import DiffLine
from treadle.tui.lines import BLANK, Line, decoration, hanging, wrapped

# Comparing more or longer lines than these would hold the keyboard up.
MAX_COMPARED_LINES = 400
MAX_COMPARED_CHARS = 400
MAX_COMPARED_COST = 500_000
LOOKS = {"added": ("+", "green"), "removed": ("-", "red"), "same": (" ", "")}


def drawn(diff: list[DiffLine], width: int, most: int | None = None) -> list[Line]:
    """Draws the first `most` lines. The others still tell which words of those have changed."""
    words = _changed_words(diff[:MAX_COMPARED_LINES] if most is None else diff[: 4 * most])
    digits = len(str(max((line.number for line in diff[:most]), default=0) or ""))
    lines: list[Line] = []
    for at, (kind, text, number) in enumerate(diff[:most]):
        if kind == "file":
            lines += [BLANK] * bool(lines) + wrapped(text, "bold", width)
        elif kind == "gap":
            lines.append(decoration("┊".rjust(digits), width))
        elif kind == "remark":
            lines += wrapped(text, "dim" if digits else "", width)
        else:
            sign, style = LOOKS[kind]
            code = Text(text) if at in words else text
            if isinstance(code, Text):
                for start, end in words[at]:
                    code.stylize("reverse", start, end)
            gutter = f"{number or '':>{digits}} " if digits else ""
            lines += hanging(wrapped(code, style, width - len(gutter), sign), gutter)
    return lines


def gist(diff: list[DiffLine]) -> list[DiffLine]:
    """Keeps the changed lines and their neighbours, with a gap wherever lines are left out."""
    kept: list[DiffLine] = []
    skipped = False
    for at, line in enumerate(diff):
        near = {each.kind for each in diff[max(0, at - 1) : at + 2]}
        if line.kind == "gap" or (line.kind == "same" and near.isdisjoint(("added", "removed"))):
            skipped = True
            continue
        if skipped and kept and "file" not in (kept[-1].kind, line.kind):
            kept.append(DiffLine("gap"))
        kept.append(line)
        skipped = False
    return kept


def _changed_words(diff: list[DiffLine]) -> dict[int, list[tuple[int, int]]]:
    from treadle.transcript.words import changed_words, cost_of_comparing, replacements

    # That a file lacks its last line break is said between the two lines that it concerns.
    places = [
        at for at, line in enumerate(diff) if not (line.kind == "remark" and line.text[:1] == "\\")
    ]
    sides = [(int(diff[at].kind != "added"), int(diff[at].kind != "removed")) for at in places]
    texts, found = [line.text for line in diff], {}
    left = MAX_COMPARED_COST
    for runs in replacements(sides):
        removed, added = (
            [places[at] for at in run if len(texts[places[at]]) <= MAX_COMPARED_CHARS]
            for run in runs
        )
        if (cost := sum(cost_of_comparing(texts[at]) for at in removed + added)) > left:
            continue
        left -= cost
        for at, spans in changed_words(texts, removed, added).items():
            found[at] = [span[:2] for span in spans]
    return found
