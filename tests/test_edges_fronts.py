"""More of the manual's numbers: those of chat and the terminal UI."""

import pytest

from tests.server.bots.conftest import daemon, service  # noqa: F401
from tests.server.bots.test_bridge import write
from tests.tui.conftest import terminal  # noqa: F401
from treadle.inbox.items import Item
from treadle.server.bots import layout
from treadle.store import sessions
from treadle.testing import say

pytestmark = pytest.mark.slow


def copies(tx, count):
    """Sessions like "s", each older than the one before."""
    for number in range(1, count):
        sessions.create(tx, id := f"old{number}x", "chat", "")
        tx.run(
            "UPDATE sessions SET updated = ?, (settings, cwd, status) = "
            "(SELECT settings, cwd, status FROM sessions WHERE id = 's') WHERE id = ?",
            count - number,
            id,
        )


async def test_chat_lists_ten_sessions_and_cuts_an_answer(daemon, service, model, run):  # noqa: F811
    units = {"Telegram": 4096, "Lark": 3000}[type(service).__name__]
    most = 8 * (units - layout.MARGIN_UNITS)
    # These take the most bytes in a card.
    model.script(say("ok"), say("\x01" * (most - 1) + "!"), say("😀" * (most // 2) + "?"))
    await run(context_window=10**6)
    await daemon.runtime.db.write(copies, 11)
    await write(service, "/sessions")
    listed = (await service.shows("old1x")).text
    assert "old9x" in listed and "old10x" not in listed
    await write(service, "/use s")
    await write(service, "whole")
    assert (await service.shows("[8/8]")).text.endswith("!")
    await write(service, "cut")
    assert (await service.shows("Cut here")).text.startswith("[8/8]")
    assert "".join(service.texts).count("😀") == most // 2
    assert max(len(text.encode("utf-16-le")) for text in service.texts) <= 2 * units


@pytest.mark.parametrize("units", [4096, 3000])
def test_chat_shows_a_question_whole_or_not_at_all(units):
    def parts(size):
        return layout.of_question(Item("q", "approval", "Q" * size, 0, "/", "s", options), units)

    options, most = ("allow", "deny"), 8 * (units - layout.MARGIN_UNITS)
    most -= len(parts(1)[0].text) - 1
    whole, (refused,) = parts(most), parts(most + 1)
    assert sum(part.text.count("Q") for part in whole) == most and len(whole[-1].buttons) == 2
    assert "Q" not in refused.text and [button.label for button in refused.buttons] == ["deny"]


async def test_a_paste_becomes_a_label_and_is_sent_whole(terminal, model):  # noqa: F811
    pastes = ["a\n" * 12, "b\n" * 12 + "b", "c" * 2000, "d" * 2001]
    shown = f"{pastes[0]}[text 1: 13 lines]{pastes[2]}[text 2: 2,001 characters]"
    model.script(say("seen"))
    async with terminal() as user:
        for text in pastes:
            user.paste(text)
        await user.until(lambda: user.chat.composer.text == shown)
        user.press("enter")
        await user.idle("seen")
    assert model.requests[0].last == "".join(pastes)


async def test_the_picker_has_the_latest_sessions(terminal, model, run, runner):  # noqa: F811
    model.script(say("ok"))
    await run()
    await runner._runtime.db.write(copies, 2001)
    async with terminal(None) as user:
        user.press("ctrl+r")
        await user.sees("type to search")
        assert len(user.app.screen.matches) == 2000
        user.press(*"old1999x")
        await user.until(lambda: len(user.app.screen.matches) == 1)
