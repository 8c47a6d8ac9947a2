import difflib
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle.core.errors import UsageError
from treadle.core.text import dollars, one_line, plain, visible
from treadle.transcript.entries import diff_kinds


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


@pytest.mark.parametrize("cause", ["no key", "no key."])
def test_a_cause_does_not_run_into_its_hint_on_one_line(cause):
    assert one_line(str(UsageError(cause, "Set one."))) == "no key. Set one."


def test_dollars_keep_what_a_small_cost_needs():
    shown = {None: "cost unknown", 0: "$0.00", 1e-9: "<$0.0001", 0.00312: "$0.0031"}
    shown |= {0.5: "$0.50", 0.99999: "$1.00", 1234.567: "$1,234.57"}
    assert {cost: dollars(cost) for cost in shown} == shown


LINES = st.lists(st.sampled_from(["-- a", "++ b", "@@ -1 +1 @@", "c", ""]), max_size=9)


@given(LINES, LINES)
def test_a_diffs_headings_are_told_from_changes_that_look_like_them(old, new):
    lines = [*difflib.unified_diff(old, new, "a/x", "b/x", n=1, lineterm="")]
    by_sign = {"+": "added", "-": "removed", " ": "same", "@": "heading"}
    kinds = ["heading" if place < 2 else by_sign[line[0]] for place, line in enumerate(lines)]
    assert [kind for kind, _ in diff_kinds(lines * 2)] == kinds * 2
