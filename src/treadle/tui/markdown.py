"""Markdown, drawn block by block, so that a reply that streams in redraws only its last."""

from functools import lru_cache
from itertools import pairwise

from markdown_it import MarkdownIt
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.syntax import Syntax
from textual.strip import Strip

from treadle.core.text import visible
from treadle.tui.lines import BLANK, rendered, wrapped

# A longer block is drawn as plain text, because styling it would hold the keyboard up.
MAX_BLOCK_CHARS = 20_000
MAX_GROWING_CHARS = 1500

# HTML, images and link definitions stay as they were written: drawing them would hide text.
_parser = MarkdownIt("commonmark", {"html": False})
_parser.enable(["table", "strikethrough"]).disable(["image", "reference"])
_splitter = MarkdownIt("commonmark", {"html": False})
_splitter.enable("table").disable(["inline", "reference"])


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Code(markdown.CodeBlock):
    """A block of code with no margin or background, so that it copies cleanly."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).rstrip()
        text = Syntax(code, self.lexer_name, theme="ansi_light").highlight(code)
        text.rstrip()
        text.no_wrap, text.justify = False, "default"
        yield text


class _Block(markdown.Markdown):
    elements = markdown.Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
    }

    def __init__(self, source: str) -> None:
        # A link shows its address, and is never something that a click opens.
        super().__init__("", hyperlinks=False)
        self.parsed = _parser.parse(source)
        # An entity can spell a control character, which takes space once it is made visible.
        for token in self.parsed:
            for child in token.children or ():
                child.content = visible(child.content)


class Document:
    """Remembers where its finished blocks end, for as long as its text only grows."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._settled = ""
        self._lines: list[Strip] = []

    def lines(self, text: str, growing: bool) -> list[Strip]:
        if not text.startswith(self._settled):
            self._settled, self._lines = "", []
        *finished, last = _blocks(text[len(self._settled) :], growing)
        for block in finished:
            self._settled += block
            self._lines += [*_drawn(block, self._width), BLANK]
        if growing and len(last) > MAX_GROWING_CHARS:
            return self._lines + wrapped(last.rstrip(), "", self._width)
        return self._lines + _drawn(last, self._width)


def _blocks(text: str, growing: bool) -> list[str]:
    lines = text.split("\n")
    tokens = _splitter.parse(text)
    starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
    # A line that is still arriving may yet turn out to belong to the block before it.
    cuts = [0, *(start for start in starts[1:] if start < len(lines) - growing)]
    whole = ["\n".join(lines[start:end]) + "\n" for start, end in pairwise(cuts)]
    return [*whole, "\n".join(lines[cuts[-1] :])]


@lru_cache(maxsize=256)
def _drawn(block: str, width: int) -> list[Strip]:
    if len(block) > MAX_BLOCK_CHARS:
        return wrapped(block.rstrip(), "", width)
    lines = rendered(_Block(block), width)
    filled = [index for index, line in enumerate(lines) if line.text.strip()]
    return lines[filled[0] : filled[-1] + 1] if filled else []
