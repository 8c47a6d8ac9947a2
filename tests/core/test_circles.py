import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle.core import events as ev
from treadle.core.circles import LAPS_UNTIL_TOLD, MAX_CIRCLE_STEPS, Repeats, without_noise
from treadle.core.content import ToolCall
from treadle.core.grant import RunSettings
from treadle.core.state import fold


def after(steps):
    repeats = Repeats()
    for arguments, text in steps:
        repeats = repeats.after([ToolCall("bash", arguments)], [ev.ToolResult("c", text)])
    return repeats


@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=5), st.integers(1, 9), st.text("abc"))
def test_a_circle_is_found_exactly_when_the_steps_end_in_one(lap, laps, before):
    steps = [*before, *lap * laps]
    lengths = range(1, MAX_CIRCLE_STEPS + 1)
    found = [n for n in lengths if steps[-n * LAPS_UNTIL_TOLD :] == steps[-n:] * LAPS_UNTIL_TOLD]
    repeats = after((step, "same") for step in steps)
    circle = repeats.circle()
    assert (circle and circle.steps) == min(found, default=None)
    assert len(repeats.recent) <= MAX_CIRCLE_STEPS


@pytest.mark.parametrize(
    "output",
    [
        "1 failed in 0.{}s",
        "real\t0m1.{}s",
        "Time: {} ms",
        "2026-01-05T10:00:{}Z refused",
        "<Cart object at 0x7f3a9c{}>",
        "/tmp/pytest-of-me/pytest-{}/test_a0",
        "/tmp/tmpk3_x{}ab/out",
        "More is in /home/jobs/0123456789abcdef0123456789abcd{}/output",
    ],
)
def test_noise_does_not_hide_a_circle(output):
    assert after(("{}", output.format(n)) for n in range(10, 20)).circle()


@pytest.mark.parametrize(
    "output", ["{} failed in 0.5s", "{}% done", "step {}/90", "{} MB", "a3f{}c9 fix", "a.py:{}:3"]
)
def test_progress_is_no_noise(output):
    assert without_noise(output.format(11)) != without_noise(output.format(12))
    assert not after(("{}", output.format(n)) for n in range(10, 30)).circle()


def test_spacing_does_not_hide_a_circle():
    spelt = (f'{{{" " * n}"command": "ls"}}' for n in range(5))
    assert after((arguments, "same") for arguments in spelt).circle()


def test_a_compaction_keeps_the_count():
    events = [ev.RunStarted(RunSettings("/", "m"))]
    for n in range(6):
        reply = ev.Reply("m", (ToolCall("ls", "{}", f"c{n}"),))
        events += [reply, ev.ToolResult(f"c{n}", "same"), ev.Compacted("full", "so", "so", (), 99)]
    state = fold(ev.Record("s", seq, 0, event) for seq, event in enumerate(events, 1))
    assert len(state.history) == 1 and state.run.repeats.circle().laps == 6
