"""How each kind of block looks, folded and opened."""

from typing import TYPE_CHECKING

from rich.text import Text
from textual.strip import Strip

from treadle.core.text import one_line, plain, visible
from treadle.transcript.entries import QUIET_TOOLS, diff_kinds, more_lines
from treadle.tui.conversation import Block
from treadle.tui.lines import BLANK, clipped, wrapped

if TYPE_CHECKING:
    from treadle.tui.markdown import Document

FOLDED_OUTPUT_LINES = 3
FOLDED_LINES = 10
FOLDED_LINE_CHARS = 1000
MARKS = {
    "waiting": ("◌", "dim"),
    "running": ("○", "yellow"),
    "done": ("●", "green"),
    "failed": ("✗", "red"),
}
REMARKS = {
    "user": ("❯ ", "bold"),  # noqa: RUF001
    "note": ("· ", "dim"),
    "warning": ("! ", "yellow"),
    "error": ("✗ ", "red"),
}
DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}
GREETING = "Close this window whenever you like: `treadle -c` picks up where it was."
MARGIN = "  │ "


class BlockDrawing:
    """One block's lines at one width, drawn again only when the block has changed."""

    def __init__(self, block: Block, width: int) -> None:
        self._block = block
        self._width = width
        self._drawn_from: object = None
        self._lines: list[Strip] = []
        self._document: Document | None = None

    def lines(self, all_opened: bool) -> list[Strip]:
        block = self._block
        opened = block.opened != all_opened
        source = (block.text, block.summary, block.answers, block.progress, opened)
        if source != self._drawn_from:
            self._drawn_from, self._lines = source, self._draw(opened)
        return self._lines

    def _draw(self, opened: bool) -> list[Strip]:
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
                return _diff(plain(block.diff).splitlines(), width)
            case "greeting":
                title = Text.assemble(("treadle", "bold cyan"), "  ", one_line(block.text, width))
                return [BLANK, clipped(title, width), *wrapped(GREETING, "dim", width)]
            case "question":
                return _question(block, width)
        mark, style = REMARKS[block.kind]
        shown, hidden = _folded(plain(block.text).strip().split("\n"), FOLDED_LINES, opened)
        return wrapped("\n".join(shown), style, width, mark) + _more(hidden, "  ", width)


def _one_row(block: Block, label: str, style: str, width: int, opened: bool) -> list[Strip]:
    if opened:
        return wrapped(plain(block.text).strip(), style, width, "▾ ")
    lines = block.text.strip().split("\n")
    gist = lines[-1] if block.progress == "running" else lines[0]
    return [clipped(Text(f"▸ {label}{one_line(gist, width)}", style), width)]


def _call(block: Block, width: int, opened: bool) -> list[Strip]:
    summary = one_line(block.summary, width)
    title = Text.assemble(MARKS[block.progress], " ", (one_line(block.tool), "bold"), " ", summary)
    changes = plain(block.diff).splitlines()
    if changes:
        signs = [line[:1] for kind, line in diff_kinds(changes) if kind != "heading"]
        for sign in "+-":
            title.append(f" {sign}{signs.count(sign)}", DIFF_STYLES[sign])
    lines = [clipped(title, width)]
    if opened and (title.cell_len > width or "\n" in block.summary):
        lines += wrapped(visible(block.summary), "", width, "    ")
    for answer in block.answers:
        lines += wrapped(plain(answer), "dim", width, "  · ")
    if changes:
        shown, hidden = _folded(changes if opened else _gist(changes), FOLDED_LINES, opened)
        return lines + _diff(shown, width, MARGIN) + _more(hidden, MARGIN, width)
    is_wanted = opened or block.progress == "failed" or block.tool not in QUIET_TOOLS
    if is_wanted and block.text.strip():
        lines += _output(block, width, opened)
    return lines


def _output(block: Block, width: int, opened: bool) -> list[Strip]:
    # A progress bar rewrites its line, and only its last state matters.
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in block.text.strip("\n").split("\n")]
    if opened:
        return _in_margin(wrapped(plain("\n".join(lines)), "", width - len(MARGIN)), MARGIN)
    from_end = block.tool == "bash" or block.progress == "running"
    shown = lines[-FOLDED_OUTPUT_LINES:] if from_end else lines[:FOLDED_OUTPUT_LINES]
    drawn = [clipped(Text(MARGIN + plain(line[: 4 * width]), "dim"), width) for line in shown]
    more = _more(len(lines) - len(shown), MARGIN, width)
    return more + drawn if from_end else drawn + more


def _question(block: Block, width: int) -> list[Strip]:
    """Draws a question whole and exact, however long: this is what the user approves."""
    diff = _diff(visible(block.diff.replace("\r\n", "\n")).splitlines(), width)
    text = wrapped(visible(block.text), "bold", width - 2)
    return [*diff, *([BLANK] if diff else []), *_in_margin(text, "┃ ", "yellow")]


def _diff(lines: list[str], width: int, margin: str = "") -> list[Strip]:
    drawn = []
    for kind, line in diff_kinds(lines):
        style = "bold" if kind == "heading" and line[0] != "@" else DIFF_STYLES.get(line[:1], "")
        drawn += wrapped(line, style, width - len(margin))
    return _in_margin(drawn, margin) if margin else drawn


def _gist(diff: list[str]) -> list[str]:
    """Keeps the changed lines and their neighbours. The row names the file already."""
    body = diff[next((index for index, line in enumerate(diff) if line.startswith("@@")), -1) + 1 :]
    return [
        line
        for index, line in enumerate(body)
        if any(near[:1] != " " for near in body[max(0, index - 1) : index + 2])
    ]


def _in_margin(lines: list[Strip], margin: str, style: str = "dim") -> list[Strip]:
    (edge,) = wrapped(margin, style, len(margin))
    return [Strip.join([edge, line]) for line in lines]


def _folded(lines: list[str], most: int, opened: bool) -> tuple[list[str], int]:
    """Gives the lines to show, and the number of those that are missing or cut."""
    if opened:
        return lines, 0
    shown = [line[:FOLDED_LINE_CHARS] for line in lines[: most + (len(lines) == most + 1)]]
    return shown, len(lines) - sum(a == b for a, b in zip(shown, lines, strict=False))


def _more(count: int, margin: str, width: int) -> list[Strip]:
    return [clipped(Text(margin + more_lines(count), "dim"), width)] if count else []
