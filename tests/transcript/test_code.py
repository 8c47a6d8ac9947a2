"""Colours and changed words are added to a line, and never change or hide its text."""

import pytest
from bs4 import BeautifulSoup
from hypothesis import given, settings
from hypothesis import strategies as st

from treadle.transcript import code
from treadle.transcript.code import Excerpt

PIECES = ["<b>", "&lt;", '"', "'''", "x", " ", "\t", "\r", "\u202e", "\u200b", "é", "def ", "#"]
LINE = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


def parsed(html):
    return BeautifulSoup(f"<pre>.{html}</pre>", "html.parser")


def text_of(html):
    page = parsed(html)
    assert {tag.name for tag in page.pre.find_all()} <= {"span"}
    for label in page.select(".unseen"):
        label.replace_with(f"<{label['data-code']}>")
    return page.get_text()[1:]


def marked(html, style):
    return "".join(each.get_text() for each in parsed(html).select(f".{style}"))


@settings(max_examples=60)
@given(LINE, LINE, st.sampled_from(["a.py", "a.html", "a.md", "unknown"]))
def test_a_line_reads_the_same_with_and_without_colours(old, new, name):
    painted = code.colour(Excerpt(name, old.encode(), new.encode(), [(1, 0), (0, 1)]))
    wanted = [code.spelt(old), code.spelt(new)]
    assert list(map(text_of, painted)) == wanted
    assert list(map(text_of, code.escaped_lines([old, new]))) == wanted


def test_words_that_run_leftwards_leave_the_code_between_them_in_its_order():
    assert code.escaped("f(אב גד, 1, הז)") == "f(<bdi>אב גד</bdi>, 1, <bdi>הז</bdi>)"


def test_what_is_invisible_is_spelt_out():
    hidden = "a\u202eb\u00a0c\U000e0041\0\udcff\r"
    assert text_of(code.escaped(hidden)) == "a<U+202E>b<U+00A0>c<U+E0041><U+0000><0xFF><CR>"


@pytest.mark.parametrize("start, end", [("", "\n"), ("\ufeff", "\r\n")])
def test_a_line_within_a_long_string_has_its_colour(start, end):
    content = (start + end.join(['"""', "if x", '"""', "if x: pass", ""])).encode()
    inside, outside = code.colour(Excerpt("a.py", b"", content, [(0, 2), (0, 4)]))
    assert (marked(inside, "s"), marked(inside, "k")) == ("if x", "")
    assert marked(outside, "k") == "ifpass"


def test_changed_words_are_marked_between_the_likest_lines():
    old, new = (
        b"from a.events import Seq\nfrom a.routing import Body\n",
        b"from a.routing import Row\n",
    )
    [rows] = code.coloured([Excerpt("a.py", old, new, [(1, 0), (2, 0), (0, 1)])])
    assert [marked(row, "w") for row in rows] == ["", "Body", "Row"]


def test_colours_that_take_too_long_are_done_without(monkeypatch):
    monkeypatch.setattr(code, "MAX_SECONDS", 0.001)
    assert code.coloured([Excerpt("a.py", b"", b"x\n", [(0, 1)])]) == [[]]
