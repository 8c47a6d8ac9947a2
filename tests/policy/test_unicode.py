import pytest

from treadle.policy import shell


@pytest.mark.parametrize("word", ["{\U0010ffff", "{1..\U000e0041}", "{名前}", "{2é}.txt"])
def test_any_character_may_follow_a_brace(word):
    line = shell.parse(f"cat {word}; git push", "/")
    words = [[each.text for each in command.words] for command in line.commands]
    assert words == [["cat", word], ["git", "push"]]


def test_a_here_document_that_may_end_at_another_word_is_unclear():
    assert shell.parse("cat <<a{名\na{前\na{名\n", "/").unclear
