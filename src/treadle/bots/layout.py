"""Texts, items of the inbox and endings, as messages that a service accepts."""

from treadle.bots.service import Button, Part
from treadle.core.text import one_line, plain, visible
from treadle.inbox.entries import ReportEntry
from treadle.inbox.items import InboxItem
from treadle.runtime.questions import DENY

MAX_PARTS = 8
MAX_BUTTONS = 10
MAX_LABEL_CHARS = 40
# Left free in each message, for its number and for the notice of a cut.
MARGIN_UNITS = 100
CUT = "\n[Cut here. `treadle show` has the rest.]"


def pieces(text: str, max_units: int) -> list[str]:
    """Splits a text to fit. A piece ends with a line if one ends in its second half."""
    found, at = [], 0
    while at < len(text):
        units = text[at : at + max_units].encode("utf-16-le")[: 2 * max_units]
        # Half of a surrogate pair is left for the next piece.
        piece = units.decode("utf-16-le", errors="ignore")
        if at + len(piece) < len(text) and (end := piece.rfind("\n")) > len(piece) // 2:
            piece = piece[: end + 1]
        found.append(piece)
        at += len(piece)
    return found


def of_text(text: str, max_units: int) -> list[Part]:
    found = pieces(text, max_units - MARGIN_UNITS)
    if len(found) > MAX_PARTS:
        found[MAX_PARTS - 1 :] = [found[MAX_PARTS - 1] + CUT]
    if len(found) == 1:
        return [Part(text)]
    return [Part(f"[{number}/{len(found)}]\n{each}") for number, each in enumerate(found, 1)]


def fits(item: InboxItem, max_units: int) -> bool:
    return len(pieces(_in_full(item), max_units - MARGIN_UNITS)) <= MAX_PARTS


def of_question(item: InboxItem, max_units: int) -> list[Part]:
    """Lays a question out with its buttons last, so nobody has them without all the rest."""
    buttons = [
        Button(one_line(option, MAX_LABEL_CHARS) or "(empty)", f"{item.id}:{number}")
        for number, option in enumerate(item.options[:MAX_BUTTONS])
    ]
    if not fits(item, max_units):
        text = f"{item.id} · {item.kind} · {item.session}\n{too_long(item)}"
        return [Part(text, tuple(button for button in buttons if button.label == DENY))]
    *first, last = of_text(_in_full(item), max_units)
    return [*first, Part(last.text, tuple(buttons))]


def of_ending(entry: ReportEntry, max_units: int) -> Part:
    """Tells of a run in one message, since the state of its work could change between two."""
    heading = [f"{entry.session} · completed: {one_line(entry.title)}", *entry.details, ""]
    whole = plain("\n".join([*heading, entry.text[: 2 * max_units]])).strip()
    first, *rest = pieces(whole, max_units - MARGIN_UNITS)
    return Part(first + CUT * bool(rest))


def too_long(item: InboxItem) -> str:
    return f"{item.id} is too long to show here. Read and answer it with `treadle inbox`."


def _in_full(item: InboxItem) -> str:
    typed = f"To answer in words: /answer {item.id} TEXT" if item.kind == "ask" else ""
    if item.kind == "finding":
        typed = f"To work on it: treadle inbox claim {item.id}"
    return visible("\n".join(filter(None, [item.heading, item.details, typed])))
