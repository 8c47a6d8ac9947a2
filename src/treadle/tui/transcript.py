"""The conversation on the screen: one widget, however long the session is."""

from bisect import bisect_right

from rich.cells import cell_len
from rich.style import Style
from textual import events
from textual.message import Message
from textual.selection import Selection
from textual.strip import Strip
from textual.widget import Widget

from treadle.tui.conversation import Block, Conversation
from treadle.tui.drawing import BlockDrawing
from treadle.tui.lines import BLANK

FRAME_SECONDS = 1 / 25
KEPT_BLOCKS = 200
WHEEL_LINES = 3
# Of these kinds, one that takes a single line has no blank line before the next.
ROWS = ("call", "thought", "aside", "note", "warning")


class Transcript(Widget):
    class ReachedTop(Message):
        """The reader is about to need blocks from before the first."""

    class Moved(Message):
        """The view has left the end or come back to it, or a question is in it."""

    def __init__(self) -> None:
        super().__init__()
        self.conversation = Conversation("")
        # Drawn after the conversation.
        self.question: Block | None = None
        self.all_opened = False
        # The view stays at the end until the reader scrolls away from it.
        self.following = True
        self.lines: list[Strip] = []
        self._top = 0
        self._shown: list[Block] = []
        self._starts: list[int] = []
        self._drawings: dict[Block, BlockDrawing] = {}
        self._width = 0
        self._frame_due = False

    def show(self, conversation: Conversation) -> None:
        self.conversation, self.following = conversation, True
        self.redraw()

    def add(self, block: Block) -> None:
        self.conversation.blocks.append(block)
        self.changed()

    def changed(self) -> None:
        """Asks for a frame, which any number of changes share."""
        if not self._frame_due:
            self._frame_due = True
            self.set_timer(FRAME_SECONDS, self.redraw)

    def redraw(self) -> None:
        self._frame_due = False
        if not (width := self.size.width):
            return
        if width != self._width:
            self._width, self._drawings = width, {}
        if self.following and len(self.conversation.blocks) > 2 * KEPT_BLOCKS:
            self.conversation.keep_last(KEPT_BLOCKS)
        held = self._block_at(self._top)
        into = self._top - self._starts[self._shown.index(held)] if held else 0
        self._lay_out()
        if held in self._drawings and held:
            self._top = self._starts[self._shown.index(held)] + into
        self._move_to(len(self.lines) if self.following else self._top)

    def scroll_by(self, lines: int) -> None:
        self._move_to(self._top + lines)

    def follow(self) -> None:
        self._move_to(len(self.lines))

    def question_overflows(self) -> bool:
        return bool(self.question and self._starts and self._starts[-1] < self._top)

    def render_line(self, y: int) -> Strip:
        row = self._top + y
        line = self.lines[row] if row < len(self.lines) else BLANK
        if self.text_selection and (span := self.text_selection.get_span(row)):
            line = _highlighted(line, *span)
        line = line.adjust_cell_length(self.size.width).apply_style(self.rich_style)
        return line.apply_offsets(0, row)

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        spans = ((line.text.rstrip(), selection.get_span(y)) for y, line in enumerate(self.lines))
        parts = [text[span[0] : None if span[1] < 0 else span[1]] for text, span in spans if span]
        return "\n".join(parts), "\n"

    def on_resize(self) -> None:
        self.redraw()

    def on_mouse_scroll_up(self) -> None:
        self.scroll_by(-WHEEL_LINES)

    def on_mouse_scroll_down(self) -> None:
        self.scroll_by(WHEEL_LINES)

    def on_click(self, event: events.Click) -> None:
        event.prevent_default()
        if not self.text_selection and (block := self._block_at(self._top + event.y)):
            block.opened, self.following = not block.opened, False
            self.redraw()

    def _lay_out(self) -> None:
        self._shown = self.conversation.blocks + ([self.question] if self.question else [])
        self._drawings = {
            block: self._drawings.get(block) or BlockDrawing(block, self._width)
            for block in self._shown
        }
        self.lines, self._starts, before = [], [], None
        for block, drawing in self._drawings.items():
            packed = before and before.kind in ROWS and block.kind in ROWS
            if before and not (packed and len(self.lines) == self._starts[-1] + 1):
                self.lines.append(BLANK)
            self._starts.append(len(self.lines))
            self.lines += drawing.lines(self.all_opened)
            before = block

    def _move_to(self, top: int) -> None:
        end = max(0, len(self.lines) - self.size.height)
        self._top = min(max(top, 0), end)
        if self.question or self.following != (self._top == end):
            self.post_message(self.Moved())
        self.following = self._top == end
        if self.conversation.after and self._top < (1 if self.following else self.size.height):
            self.post_message(self.ReachedTop())
        self.refresh()

    def _block_at(self, row: int) -> Block | None:
        return self._shown[bisect_right(self._starts, row) - 1] if row < len(self.lines) else None


def _highlighted(line: Strip, start: int, end: int) -> Strip:
    """Reverses a span of a line. A selection counts characters, and a strip cells."""
    text = line.text
    left, right = cell_len(text[:start]), cell_len(text if end < 0 else text[:end])
    selected = line.crop(left, right).apply_style(Style(reverse=True))
    return Strip.join([line.crop(0, left), selected, line.crop(right)])
