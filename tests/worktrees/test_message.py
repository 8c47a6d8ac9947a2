import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle.worktrees.message import MAX_SUBJECT_CHARS, from_answer, from_paths


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ("Done.\n```commit\nFix it\n\nWhy.\n```\nBye", "Fix it\n\nWhy."),
        ("```Commit\r\nFix it\r\nWhy.\r\n```\r\n", "Fix it\n\nWhy."),
        ("````commit\nFix it\n\n```\ncode\n```\n````", "Fix it\n\n```\ncode\n```"),
        ("```commit\nOld one\n```\n```commit\nNew one", "New one"),
        ("Fix the parser\n\nIt dropped tabs.", "Fix the parser\n\nIt dropped tabs."),
        ("Done! Added `--quiet`. Tests pass.", "Added `--quiet`\n\nTests pass."),
        ("## Summary\n\n- **Handle** empty input, e.g. NULL", "Handle empty input, e.g. NULL"),
        ("Done.", ""),
        ('{"a": "b c"}', ""),
        ("```commit\n```", ""),
    ],
)
def test_the_message_is_the_block_or_else_the_prose(answer, message):
    assert from_answer(answer) == message


@given(st.lists(st.sampled_from(["```commit", "```", "\n", "\r", "\0", "\x1b", " ", "Word " * 20])))
def test_any_answer_gives_a_short_subject_and_no_control_character(parts):
    message = from_answer("".join(parts))
    subject, _, rest = message.partition("\n")
    assert len(subject) <= 2 * MAX_SUBJECT_CHARS and rest[:1] in ("", "\n")
    assert message.replace("\n", "").isprintable()


def test_without_words_the_files_are_named():
    assert from_paths(["a/b.py", "c", "d\ne", "f"]) == "Update b.py, c, d e and 1 more"
