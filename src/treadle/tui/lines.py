"""Text as the lines of a terminal. Only its own sixteen colours are used, so any theme suits."""

import io
from functools import lru_cache

from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.text import Text
from rich.theme import Theme
from textual.strip import Strip

from treadle.core.text import visible

_STYLES = {
    "markdown.code": "cyan",
    "markdown.code_block": "none",
    "markdown.block_quote": "dim",
    "markdown.item.bullet": "dim",
    "markdown.item.number": "dim",
    "markdown.link": "none",
    "markdown.link_url": "blue",
    "markdown.table.border": "dim",
    "markdown.table.header": "bold",
    **{f"markdown.h{level}": "bold" for level in range(1, 7)},
}
_console = Console(
    file=io.StringIO(), markup=False, emoji=False, highlight=False, tab_size=4, theme=Theme(_STYLES)
)
BLANK = Strip([])


def rendered(content: RenderableType, width: int) -> list[Strip]:
    """Renders to safe lines, since Markdown can spell a control character as an entity."""
    options = _console.options.update(width=max(width, 1), height=None)
    return [
        Strip(Segment(visible(text), style) for text, style, _ in line)
        for line in _console.render_lines(content, options, pad=False)
    ]


def wrapped(text: str, style: str, width: int, first: str = "") -> list[Strip]:
    """Wraps safe text, with `first` before its first line and the others indented to match."""
    lines = [strip for line in text.split("\n") for strip in _line(line, style, width - len(first))]
    if not first:
        return lines
    margins = [_line(margin, style, width)[0] for margin in (first, " " * len(first))]
    return [Strip.join([margins[index > 0], line]) for index, line in enumerate(lines)]


def clipped(text: Text, width: int) -> Strip:
    text.no_wrap, text.overflow = True, "ellipsis"
    return next(iter(rendered(text, width)), BLANK)


@lru_cache(maxsize=4096)
def _line(line: str, style: str, width: int) -> list[Strip]:
    if len(line) <= width and line.isascii() and line.isprintable():
        return [Strip([Segment(line, _console.get_style(style or "none"))], len(line))]
    return rendered(Text(line, style), width)
