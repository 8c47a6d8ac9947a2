"""Text from a user, a model or a tool as HTML in which it stays text and loads nothing."""

from base64 import b64encode
from html import escape

from markdown_it import MarkdownIt

from treadle.core.content import Image
from treadle.core.text import plain
from treadle.transcript.entries import diff_kinds
from treadle.transcript.markdown import has_too_many_cells

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
# A longer text is shown as it was written, because the parser can take minutes over it.
MAX_MARKDOWN_CHARS = 100_000

# An image becomes a link, because loading one would tell its host who is reading.
_parser = MarkdownIt("js-default", {"html": False}).disable("image")


def text(value: str) -> str:
    return escape(plain(value))


def markdown(value: str) -> str:
    if len(value) > MAX_MARKDOWN_CHARS or has_too_many_cells(value):
        return preformatted(value)
    return str(_parser.render(plain(value)))


def preformatted(value: str) -> str:
    return f"<pre>\n{text(value)}</pre>"


def diff(value: str) -> str:
    lines = diff_kinds(value.replace("\r\n", "\n").removesuffix("\n").split("\n"))
    spans = (f'<span class="{kind}">{text(line)}\n</span>' for kind, line in lines)
    return f'<pre class="diff">{"".join(spans)}</pre>'


def image(value: Image) -> str:
    if value.media_type not in IMAGE_TYPES:
        return f"<p>[An image of the type {text(value.media_type)}]</p>"
    source = f"data:{value.media_type};base64,{b64encode(value.data).decode()}"
    return f'<img alt="An attached image" src="{source}">'
