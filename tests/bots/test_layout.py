import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle.bots import layout
from treadle.core.errors import UsageError
from treadle.inbox.items import InboxItem
from treadle.settings import config


@given(st.text("a\n 字😀"), st.integers(2, 12))
def test_pieces_join_to_the_text_and_each_fits(text, limit):
    found = layout.pieces(text, limit)
    assert "".join(found) == text
    assert all(0 < len(piece.encode("utf-16-le")) <= 2 * limit for piece in found)


def test_a_very_long_answer_is_cut_and_says_so():
    parts = layout.of_text("x" * 10_000, 200)
    assert len(parts) == layout.MAX_PARTS
    assert parts[-1].text.endswith(layout.CUT)
    assert max(len(part.text) for part in parts) <= 200


def test_an_approval_shows_the_characters_that_could_disguise_it():
    item = InboxItem(
        "q1", "approval", "Allow bash: ls\r\u202erm\U000e0041", 0, "/p", "s", ("allow",)
    )
    (part,) = layout.of_question(item, 4096)
    assert r"ls\r\u202erm\U000e0041" in part.text


@pytest.mark.parametrize(
    ("table", "named"),
    [
        ('[chat.telegram]\nallow = ["@name"]', "allow"),
        ('[chat.lark]\napp_id = "a"\nallow = ["name"]', "ou_"),
        ("[chat.lark]", "app_id"),
        ("[chat.telegram]\nalow = [1]", "Did you mean allow"),
    ],
)
def test_a_mistake_in_the_config_is_named(configure, home, table, named):
    configure(table)
    with pytest.raises(UsageError, match=named):
        config.load(home, home)


@pytest.mark.slow
@pytest.mark.parametrize("units", [4096, 3000])
def test_chat_shows_a_question_whole_or_not_at_all(units):
    def parts(size):
        return layout.of_question(
            InboxItem("q", "approval", "Q" * size, 0, "/", "s", options), units
        )

    options, most = ("allow", "deny"), 8 * (units - layout.MARGIN_UNITS)
    most -= len(parts(1)[0].text) - 1
    whole, (refused,) = parts(most), parts(most + 1)
    assert sum(part.text.count("Q") for part in whole) == most and len(whole[-1].buttons) == 2
    assert "Q" not in refused.text and [button.label for button in refused.buttons] == ["deny"]
