from hypothesis import given
from hypothesis import strategies as st

from treadle.workspace import text

PIECES = [b"a", b" ", b"\n", b"\r\n", b"\x99", "é".encode(), b"\xef\xbb\xbf"]
contents = st.lists(st.sampled_from(PIECES)).map(b"".join)
typed = st.text("xy\né")


@given(st.lists(st.tuples(contents, typed, typed), min_size=1, max_size=3), contents, st.booleans())
def test_edits_change_nothing_outside_their_matches(places, end, crlf):
    ending = "\r\n" if crlf else "\n"
    data, edits = b"", []
    for number, (between, old, new) in enumerate(places):
        edits.append((f"<{number}{old}>", f"<{new}>"))
        data += between + edits[-1][0].replace("\n", ending).encode()
    result = text.replace(data + end, edits[::-1])
    for between, _, new in places:
        assert result.startswith(between + b"<")
        inside, _, result = result[len(between) + 1 :].partition(b">")
        assert inside.replace(b"\r\n", b"\n") == new.encode()
    assert result == end


@given(contents)
def test_writing_back_what_was_shown_changes_no_byte(data):
    assert text.rewrite(data, text.shown(data)) == data
