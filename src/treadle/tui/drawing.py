"""How each kind of block looks, folded and opened."""

from typing import TYPE_CHECKING

from rich.text import Text

from treadle.core.text import one_line, plain, visible
from treadle.runtime.plan_mode import SUBMIT_PLAN
from treadle.transcript.course import elapsed
from treadle.transcript.diffs import DiffLine, numbered
from treadle.transcript.entries import QUIET_TOOLS, more_lines
from treadle.transcript.output import headline, last_states
from treadle.tui import diffs
from treadle.tui.conversation import Block
from treadle.tui.lines import BLANK, Line, clipped, decoration, hanging, wrapped

if TYPE_CHECKING:
    from treadle.tui.markdown import Document

FOLDED_OUTPUT_LINES = 3
FOLDED_LINES = 10
# Or else a rewritten function would show only what was taken away.
FOLDED_REPLACEMENT_LINES = 30
FOLDED_LINE_CHARS = 1000
LEAST_TIMED_SECONDS = 1
MARKS = {
    "waiting": ("◌", "dim"),
    "running": ("○", "yellow"),
    "done": ("●", "green"),
    "failed": ("✗", "red"),
}
REMARKS = {
    "user": ("❯ ", "bold cyan"),  # noqa: RUF001
    "note": ("· ", "dim"),
    "warning": ("! ", "yellow"),
    "error": ("✗ ", "red"),
}
GREETING = "Close this window whenever you like: `treadle -c` picks up where it was."
MARGIN = "  │ "


class BlockDrawing:
    """One block's lines at one width, drawn again only when the block has changed."""

    def __init__(self, block: Block, width: int) -> None:
        self._block = block
        self._width = width
        self._drawn_from: object = None
        self._lines: list[Line] = []
        self._document: Document | None = None

    def lines(self, all_opened: bool) -> list[Line]:
        block = self._block
        opened = block.opened != all_opened
        source = (block.text, block.summary, block.answers, block.progress, opened)
        if source != self._drawn_from:
            self._drawn_from, self._lines = source, self._draw(opened)
        return self._lines

    def _draw(self, opened: bool) -> list[Line]:
        block, width = self._block, self._width
        match block.kind:
            case "answer":
                from treadle.tui.markdown import Document

                self._document = self._document or Document(width)
                return self._document.lines(plain(block.text), block.progress == "running")
            case "thought":
                return _one_row(block, "thinking: ", "dim italic", width, opened)
            case "aside":
                return _one_row(block, "", "dim", width, opened)
            case "call":
                return _call(block, width, opened)
            case "diff":
                return diffs.drawn(numbered(plain(block.diff)), width)
            case "greeting":
                title = Text.assemble(("treadle", "bold cyan"), "  ", one_line(block.text, width))
                return [BLANK, clipped(title, width), *wrapped(GREETING, "dim", width)]
            case "question":
                return _question(block, width)
        mark, style = REMARKS[block.kind]
        shown, hidden = _folded(plain(block.text).strip().split("\n"), FOLDED_LINES, opened)
        return wrapped("\n".join(shown), style, width, mark) + _more(hidden, "  ", width)


def words_of(block: Block) -> str:
    """Gives all the text that the opened block shows, without the cost of drawing it."""
    match block.kind:
        case "answer":
            from treadle.tui import markdown

            return markdown.words_of(plain(block.text))
        case "call":
            changes = _changes(block)
            body = [line.text for line in changes] if changes else [_printed(block)]
            return "\n".join(
                [
                    _title(block, changes, visible(block.summary)).plain,
                    *map(plain, block.answers),
                    *body,
                ]
            )
        case "diff":
            return "\n".join(line.text for line in numbered(plain(block.diff)))
        case "question":
            lines = [line.text for line in _proposed(block)] or [visible(block.summary)]
            return "\n".join([*lines, visible(block.text)])
        case "greeting":
            return ""
    return plain(block.text)


def _one_row(block: Block, label: str, style: str, width: int, opened: bool) -> list[Line]:
    if opened:
        return wrapped(plain(block.text).strip(), style, width, "▾ ")
    lines = (headline(block.text) if block.kind == "aside" else block.text).strip().split("\n")
    gist = lines[-1] if block.progress == "running" else lines[0]
    return [clipped(Text(label + one_line(gist, width), style), width - 2).after("▸ ", style)]


def _call(block: Block, width: int, opened: bool) -> list[Line]:
    changes, (mark, style) = _changes(block), MARKS[block.progress]
    summary, plan = block.summary, []
    if block.tool == SUBMIT_PLAN.name:
        from treadle.tui import markdown

        plan = markdown.Document(width - 2).lines(visible(summary), False) if opened else []
        summary = "" if opened else markdown.words_of(plain(summary[:FOLDED_LINE_CHARS]))
    title = _title(
        block, changes, visible(summary) if opened else one_line(summary, FOLDED_LINE_CHARS)
    )
    took = f" · {elapsed(block.seconds)}" if block.seconds >= LEAST_TIMED_SECONDS else ""
    if took and not opened:
        title.truncate(max(1, width - 2 - len(took)), overflow="ellipsis")
    title.append(took, "dim")
    lines = wrapped(title, "", width - 2) if opened else [clipped(title, width - 2)]
    lines = hanging(lines, f"{mark} ", style) + [line.after("  ") for line in plan]
    for answer in block.answers:
        lines += wrapped(plain(answer), "dim", width, "  · ")
    if changes:
        return lines + [line.after("  ") for line in _diff(changes, width - 2, opened)]
    is_wanted = opened or block.progress == "failed" or block.tool not in QUIET_TOOLS
    if is_wanted and block.text.strip():
        lines += [line.after(MARGIN) for line in _output(block, width - len(MARGIN), opened)]
    return lines


def _title(block: Block, changes: list[DiffLine], summary: str) -> Text:
    title = Text.assemble((one_line(block.tool), "bold"), " ", summary)
    for kind in ("added", "removed") if changes else ():
        sign, style = diffs.LOOKS[kind]
        title.append(f" {sign}{sum(line.kind == kind for line in changes)}", style)
    return title


def _changes(block: Block) -> list[DiffLine]:
    """Reads a call's diff. Its row names the file already, if there is only one."""
    lines = numbered(plain(block.diff))
    files = [at for at, line in enumerate(lines) if line.kind == "file"]
    return lines[1:] or lines if files == [0] else lines


def _diff(changes: list[DiffLine], width: int, opened: bool) -> list[Line]:
    if opened:
        return diffs.drawn(changes, width)
    gist = diffs.gist(changes)
    replaces = {"added", "removed"} <= {line.kind for line in gist}
    most = FOLDED_REPLACEMENT_LINES if replaces else FOLDED_LINES
    shown, hidden = _folded([line.text for line in gist], most, opened)
    gist[: len(shown)] = [line._replace(text=cut) for line, cut in zip(gist, shown, strict=False)]
    return diffs.drawn(gist, width, len(shown)) + _more(hidden, "", width)


def _printed(block: Block) -> str:
    """Gives a call's output. The projection sees to that of one that has ended."""
    text = last_states(block.text) if block.progress == "running" else block.text
    return plain(text.strip("\n"))


def _output(block: Block, width: int, opened: bool) -> list[Line]:
    if opened:
        return wrapped(_printed(block), "", width)
    lines = _printed(block).split("\n")
    from_end = block.tool == "bash" or block.progress == "running"
    shown = lines[-FOLDED_OUTPUT_LINES:] if from_end else lines[:FOLDED_OUTPUT_LINES]
    drawn = [clipped(Text(line, "dim"), width) for line in shown]
    more = _more(len(lines) - len(shown), "", width)
    return more + drawn if from_end else drawn + more


def _proposed(block: Block) -> list[DiffLine]:
    return numbered(visible(block.diff.replace("\r\n", "\n")))


def _question(block: Block, width: int) -> list[Line]:
    """Draws a question whole and exact, however long: this is what the user approves."""
    above = diffs.drawn(_proposed(block), width)
    if block.summary:
        from treadle.tui.markdown import Document

        above = Document(width).lines(visible(block.summary), False)
    text = wrapped(visible(block.text), "bold", width - 2)
    return [*above, *([BLANK] if above else []), *(line.after("┃ ", "yellow") for line in text)]


def _folded(lines: list[str], most: int, opened: bool) -> tuple[list[str], int]:
    """Gives the lines to show, and the number of those that are missing or cut."""
    if opened:
        return lines, 0
    shown = [line[:FOLDED_LINE_CHARS] for line in lines[: most + (len(lines) == most + 1)]]
    return shown, len(lines) - sum(a == b for a, b in zip(shown, lines, strict=False))


def _more(count: int, margin: str, width: int) -> list[Line]:
    return [decoration(margin + more_lines(count), width)] if count else []
