"""A web page as Markdown, in time that grows only in step with its size."""

from collections import Counter
from contextlib import suppress
from html.parser import HTMLParser
from typing import Any
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

UNSEEN_TAGS = ("script", "style", "template", "svg")


def markdown_of(html: str, url: str) -> str:
    soup = BeautifulSoup(_with_plain_end(html), "html.parser")
    for tag in soup(UNSEEN_TAGS):
        tag.extract()
    for attribute in ("href", "src"):
        for tag in soup.select(f"[{attribute}]"):
            link = str(tag[attribute])
            with suppress(ValueError):
                tag[attribute] = "" if link.startswith("data:") else urljoin(url, link)
    try:
        return str(_Converter().convert_soup(soup)).strip()
    except RecursionError:
        # Unclosed tags nest without limit.
        return soup.get_text("\n", strip=True)


def _with_plain_end(html: str) -> str:
    """Makes text of a tag or a comment that is never closed, and of all that follows it.

    The parser of an older Python searches to the end again from each `<` in that part.
    """
    parser = HTMLParser()
    # The parser's way to refuse a page, which Beautiful Soup then reports.
    with suppress(AssertionError):
        parser.feed(html)
        if (rest := parser.rawdata).startswith("<"):
            return html.removesuffix(rest) + rest.replace("<", "&lt;")
    return html


class _Converter(MarkdownConverter):
    def __init__(self) -> None:
        super().__init__(
            heading_style="atx", bullets="-", escape_underscores=False, escape_asterisks=False
        )
        self._items: Counter[int] = Counter()

    def convert_li(self, el: Tag, text: str, parent_tags: set[str]) -> Any:
        """Numbers an item by a count. The library would go through all the items before it."""
        if el.parent and el.parent.name == "ol":
            start = str(el.parent.get("start", ""))
            number = (int(start) if start.isdecimal() else 1) + self._items[id(el.parent)]
            self._items[id(el.parent)] += 1
            Tag(name="ol", attrs={"start": str(number)}).append(el := Tag(name="li"))
        return super().convert_li(el, text, parent_tags)  # type: ignore[misc]
