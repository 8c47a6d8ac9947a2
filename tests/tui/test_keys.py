"""The table of actions, and the keys that a user gives them."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from treadle.core.errors import UsageError
from treadle.settings import config, trust
from treadle.testing import say
from treadle.tui.app import KeyParser
from treadle.tui.chat import Chat
from treadle.tui.composer import Composer
from treadle.tui.keys import ACTIONS, NAMES, Keymap, key_named, label


def test_every_action_has_its_method():
    for action in (name for name, each in ACTIONS.items() if not each.dialog):
        assert hasattr(Chat, f"action_{action}") or hasattr(Composer, f"action_{action}")


def test_the_manual_lists_every_action_with_its_keys():
    manual = (Path(__file__).parents[2] / "docs/terminal.md").read_text()
    table = manual.partition("| Action | Default keys |")[2].partition("\n\n")[0]
    listed = dict(re.findall(r"^\| `(\w+)` \| ([^|]+) \|", table, re.MULTILINE))
    shown = {name: keys.replace("`", "") for name, keys in listed.items()}
    assert shown == {name: Keymap().names(name) for name in ACTIONS}


@pytest.mark.parametrize("spelling", ["Ctrl+R", "ctrl-r", "C-r", "^R", " CONTROL + r ", "ctrl_r"])
def test_a_key_is_read_as_people_write_it(spelling):
    assert key_named(spelling) == "ctrl+r"


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.permutations(["Alt", "shift", "CTRL"]),
    st.sampled_from([*sorted(NAMES), *"az09+-_/[]\\é"]),
)
def test_a_key_on_the_screen_can_be_copied_into_the_config(modifiers, name):
    key = key_named("+".join([*modifiers, name]))
    assert key.startswith("alt+ctrl+shift+") and key_named(label(key)) == key


@pytest.mark.parametrize(
    ("sent", "spellings"),
    [
        ("\x1bd\x1bd", ["M-d", "M-d"]),
        ("\x1b\r\x1b\x7f", ["Option+Return", "alt+backspace"]),
        ("\x1bD\x1b_\x1b\x12", ["shift+alt+d", "alt+_", "ctrl+alt+r"]),
        ("\x1f\0\x1d", ["C-_", "ctrl+space", "^]"]),
        ("\x1b[Z\x1bOP\x1b[5~", ["S-Tab", "F1", "Page Up"]),
        ("\x1b[45;5u\x1b[13;2u", ["ctrl+-", "shift+enter"]),
    ],
)
def test_a_spelling_names_what_the_terminal_sends(sent, spellings):
    assert [event.key for event in KeyParser().feed(sent)] == [*map(key_named, spellings)]


@pytest.mark.parametrize(
    ("chosen", "complaint"),
    [
        ({"sesions": "f5"}, "no action 'sesions'.*Did you mean sessions"),
        ({"sessions": "ctrl+banana"}, "no key 'ctrl\\+banana'"),
        ({"sessions": "s"}, "types a character"),
        ({"sessions": "ctrl+m"}, "as enter"),
        ({"sessions": "^R"}, "ctrl\\+r is the key of both.*`search_history = \\[\\]`"),
        ({"sessions": "f5", "Sessions": "f6"}, "set twice"),
        ({"sessions": "backspace"}, "cannot have"),
        ({"delete_session": "enter"}, "cannot have"),
        ({"delete_session": "ctrl+r"}, "both rename_session and delete_session"),
        ({"send": []}, "send has no key"),
    ],
)
def test_a_mistake_is_named(chosen, complaint):
    with pytest.raises(UsageError, match=f"(?s){complaint}"):
        Keymap(chosen)


def test_a_project_cannot_set_keys(home, project):
    (project / ".treadle").mkdir()
    (project / ".treadle/config.toml").write_text('[terminal.keys]\nsend = "ctrl+c"\n')
    assert config.terminal(home).keys == {}
    assert config.load(home, project).left_out == ("terminal",)
    trust.grant(home, project, trust.fingerprint(home, project))
    with pytest.raises(UsageError, match="a project cannot set"):
        config.load(home, project)


@pytest.mark.slow
async def test_the_user_s_keys_work_and_are_the_ones_shown(terminal, model, home):
    home.mkdir(exist_ok=True)
    chosen = 'Send = "C-s"\r\nsessions = []\r\nhelp = ["F9"]\r\nCut-To-Start = ""\r\n'
    (home / "config.toml").write_text(f"\ufeff[Terminal.Keys]\r\n{chosen}")
    model.script(say("heard"))
    async with terminal() as user:
        await user.sees("F9 keys")
        user.press("f1", *"one", "enter", *"two", "ctrl+u", "ctrl+s")
        await user.idle("heard")
        user.press("f9", *"steers")
        await user.sees("▸ ctrl+s")
    assert model.requests[0].last == "one\ntwo"


@pytest.mark.slow
async def test_with_a_clash_the_default_keys_are_in_force(terminal, model, home):
    home.mkdir(exist_ok=True)
    (home / "config.toml").write_text('[terminal.keys]\nsend = "tab"\n')
    model.script(say("heard"))
    async with terminal() as user:
        user.send("go")
        await user.idle("heard", "complete = []", "The default keys are in force")
