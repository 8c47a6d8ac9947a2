"""Markdown, drawn block by block, so that a reply that streams in redraws only its last."""

from functools import lru_cache
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode
from rich.text import Text

from treadle.core.text import visible
from treadle.transcript.markdown import has_too_many_cells
from treadle.tui.lines import BLANK, Line, Written, hanging, rendered, wrapped

# A longer block is drawn as plain text, because styling it would hold the keyboard up.
MAX_BLOCK_CHARS = 20_000
MAX_GROWING_CHARS = 1500
# What is nested so deeply that it has no more room than this is not indented further.
LEAST_WIDTH = 8
STYLES = {"strong": "bold", "em": "italic", "s": "strike"}

# HTML, images and link definitions stay as they were written: drawing them would hide text.
_parser = MarkdownIt("commonmark", {"html": False})
_parser.enable(["table", "strikethrough"]).disable(["image", "reference"])
_splitter = MarkdownIt("commonmark", {"html": False})
_splitter.enable("table").disable(["inline", "reference"])


class Document:
    """Remembers where its finished blocks end, for as long as its text only grows."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._settled = ""
        self._lines: list[Line] = []

    def lines(self, text: str, growing: bool) -> list[Line]:
        if not text.startswith(self._settled):
            self._settled, self._lines = "", []
        *finished, last = _blocks(text[len(self._settled) :], growing)
        for block in finished:
            self._settled += block
            self._lines += [*_drawn(block, self._width), BLANK]
        if growing and len(last) > MAX_GROWING_CHARS:
            return self._lines + wrapped(last.rstrip(), "", self._width)
        return self._lines + _drawn(last, self._width)


def words_of(text: str) -> str:
    """Gives the words that would be drawn, at much less cost than drawing them."""
    return "\n".join(filter(None, map(_words_of_block, _blocks(text, growing=False))))


def _words_of_block(block: str) -> str:
    if _stays_plain(block):
        return block.rstrip()
    return "\n".join(
        _inline(token).plain if token.type == "inline" else token.content
        for token in _parser.parse(block)
        if token.content
    )


def _stays_plain(block: str) -> bool:
    return len(block) > MAX_BLOCK_CHARS or has_too_many_cells(block)


def _blocks(text: str, growing: bool) -> list[str]:
    if has_too_many_cells(text):
        return [text]
    lines = text.split("\n")
    tokens = _splitter.parse(text)
    starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
    # A line that is still arriving may yet turn out to belong to the block before it.
    cuts = [0, *(start for start in starts[1:] if start < len(lines) - growing)]
    whole = ["\n".join(lines[start:end]) + "\n" for start, end in pairwise(cuts)]
    return [*whole, "\n".join(lines[cuts[-1] :])]


@lru_cache(maxsize=256)
def _drawn(block: str, width: int) -> list[Line]:
    if _stays_plain(block):
        return wrapped(block.rstrip(), "", width)
    lines = _children(SyntaxTreeNode(_parser.parse(block)), width, "", [BLANK])
    filled = [index for index, line in enumerate(lines) if line.text.strip()]
    return lines[filled[0] : filled[-1] + 1] if filled else []


def _children(node: SyntaxTreeNode, width: int, indent: str, gap: list[Line]) -> list[Line]:
    lines: list[Line] = []
    for child in node.children:
        lines += gap * bool(lines) + _node(child, width, indent)
    return lines


def _node(node: SyntaxTreeNode, width: int, indent: str) -> list[Line]:
    """Draws a block. `indent` is what a copy has before the mark of a list at this depth."""
    match node.type:
        case "paragraph" | "heading":
            style = "bold" if node.type == "heading" else ""
            return wrapped(_inline(node.children[0].token), style, width)
        case "fence" | "code_block":
            return wrapped(_code(node.content.rstrip(), node.info.partition(" ")[0]), "", width)
        case "bullet_list" | "ordered_list":
            return _list(node, width, indent)
        case "blockquote" if width > LEAST_WIDTH:
            return [line.after("▌ ") for line in _children(node, width - 2, indent, [BLANK])]
        case "table":
            return _table(node, width)
        case "hr":
            return wrapped("-" * width, "dim", width)
    return _children(node, width, indent, [])


def _list(node: SyntaxTreeNode, width: int, indent: str) -> list[Line]:
    first = int(node.attrs.get("start", 1))
    digits = len(str(first + len(node.children) - 1))
    lines: list[Line] = []
    for number, item in enumerate(node.children, first):
        lead, mark = "- ", " • "
        if node.type == "ordered_list":
            lead, mark = f"{number}. ", f" {number:>{digits}}. "
        mark *= width - len(mark) >= LEAST_WIDTH
        inner = _children(item, width - len(mark), indent + " " * len(lead), [])
        inner = inner or [Line(written=Written(""))]
        if inner[0].written:
            inner[0].written.lead = indent + lead + inner[0].written.lead.lstrip()
        lines += hanging(inner, mark)
    return lines


def _table(node: SyntaxTreeNode, width: int) -> list[Line]:
    from rich import box
    from rich.table import Table

    head, *body = (row.children for part in node.children for row in part.children)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style="dim")
    table.collapse_padding = True
    for cell in head:
        side = str(cell.attrs.get("style", "")).removeprefix("text-align:")
        table.add_column(
            _inline(cell.children[0].token),
            header_style="bold",
            justify="right" if side == "right" else "center" if side == "center" else "left",
            overflow="fold",
        )
    for row in body:
        table.add_row(*(_inline(cell.children[0].token) for cell in row))
    return rendered(table, width)


def _inline(token: Token | None) -> Text:
    """A link shows its address, and is never something that a click opens."""
    text, opened = Text(), list[tuple[int, Token]]()
    for each in (token and token.children) or ():
        if each.nesting > 0:
            opened.append((len(text), each))
        elif each.nesting < 0:
            start, opening = opened.pop()
            if each.tag in STYLES:
                text.stylize(STYLES[each.tag], start)
            elif (address := visible(str(opening.attrs.get("href", "")))) == text.plain[start:]:
                text.stylize("blue", start)
            else:
                text.append(" (").append(address, "blue").append(")")
        elif each.type in ("softbreak", "hardbreak"):
            text.append(" " if each.type == "softbreak" else "\n")
        else:
            # An entity can spell a control character.
            text.append(visible(each.content), "cyan" if each.type == "code_inline" else "")
    return text


def _code(code: str, language: str) -> Text:
    """Colours code and leaves its tabs. It has no margin or background."""
    if not language:
        return Text(code)
    from rich.syntax import Syntax

    text = Syntax(code, language, theme="ansi_light", tab_size=0).highlight(code)
    return Text(code, spans=text[: len(code)].spans) if text.plain.startswith(code) else Text(code)
