import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle.core.text import one_line, plain, visible


@given(st.text(st.characters(categories=["Cc", "Cs", "Cf", "Ll"]) | st.sampled_from("\x1b[0m")))
def test_no_control_character_reaches_a_terminal(text):
    for shown in (visible(text), plain(text), one_line(text)):
        assert all(c in "\n\t" or unicodedata.category(c) not in ("Cc", "Cs") for c in shown)


@pytest.mark.parametrize("hidden", ["\r", "\x1b", "\u202e", "\u200b", "\u2028", "\U000e0041"])
def test_what_is_approved_hides_nothing(hidden):
    assert visible(f"ls{hidden}").isascii() and visible(f"ls{hidden}").isprintable()


def test_ordinary_output_loses_only_its_colours():
    assert plain("\x1b[1;31mnaïve\x1b[0m\t👩\u200d💻\r\n") == "naïve\t👩\u200d💻\n"


def test_one_line_says_when_it_leaves_something_out():
    assert one_line("echo a" + " " * 1000 + "; rm b").endswith(("rm b", "…"))
