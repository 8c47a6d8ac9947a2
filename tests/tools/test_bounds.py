from hypothesis import given
from hypothesis import strategies as st

from treadle.tools.bounds import head, tail


@given(st.text("a😀\n"), st.integers(4, 20), st.integers(1, 5))
def test_either_end_fits_the_limits_and_text_that_fits_is_whole(text, max_bytes, max_lines):
    def fits(part):
        return len(part.encode()) <= max_bytes and len(part.splitlines()) <= max_lines

    first, last = head(text, max_bytes, max_lines), tail(text, max_bytes, max_lines)
    assert text.startswith(first) and text.endswith(last)
    for part in (first, last):
        assert fits(part)
        assert (part == text) == fits(text)
        assert bool(part) == bool(text)
