"""The short cuts for many paths give the same answers as the globs themselves."""

from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from treadle.core.grant import Rules
from treadle.policy import paths

CWD = Path("/no/Such")
names = st.sampled_from(["a", "A.pem", "b", "such", "ß"])
pieces = names | st.sampled_from(["*", "**", "*.pem", "{a,b}", "[ab]", "?", ".", "..", "SS"])


def joined(parts):
    return st.lists(parts, min_size=1, max_size=3).map("/".join)


@settings(max_examples=150)
@given(st.sampled_from(["", "/no/"]), joined(pieces), joined(names))
def test_clues_rule_out_no_path_that_a_rule_covers(start, pattern, name):
    quick, thorough = paths.path_rules([f"read({start}{pattern})"] * 2, ["read"], CWD)
    thorough._has_clue = bool
    path = f"{CWD}/{name}"
    assert paths.screened(quick.covers, quick.clues, CWD)(path) == thorough.covers(path)


def test_a_denied_file_is_found_as_soon_as_it_is_made(project):
    (project / "deep").mkdir()
    rules = Rules(deny=("read(*.pem)",))
    assert paths.denied(rules, project) == ([], [])
    (project / "deep/KEY.PEM").touch()
    assert paths.denied(rules, project) == ([f"{project}/deep/KEY.PEM"], [])
