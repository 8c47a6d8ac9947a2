"""Every link in the manual leads somewhere, and every page can be found."""

import re
from itertools import pairwise
from urllib.parse import urlsplit

from tests.docs.pages import CHECKOUT, DOCS, PAGES, README, inline, tokens


def links(page):
    """The file and the anchor of each link or image that stays in the repository."""
    for token in inline(page):
        if address := token.attrGet("href") or token.attrGet("src"):
            url = urlsplit(address)
            if not url.scheme:
                yield (page.parent / url.path).resolve() if url.path else page, url.fragment


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = [text.content for tag, text in pairwise(tokens(page)) if tag.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def test_every_link_and_anchor_resolves():
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    assert set(PAGES) - {file for file, _ in links(README)} == {README}


def test_every_page_that_the_code_names_exists():
    named = {
        name
        for source in (CHECKOUT / "src").rglob("*.py")
        for name in re.findall(r"\bdocs/([\w-]+\.md)", source.read_text())
    }
    assert named
    assert [name for name in named if not (DOCS / name).exists()] == []
