import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from treadle.core import events as ev
from treadle.core.content import Text, ToolCall
from treadle.core.grant import RunSettings
from treadle.core.state import State, apply
from treadle.runtime.compaction import sizes
from treadle.runtime.compaction.choice import choose
from treadle.runtime.compaction.sizes import total

lengths = st.sampled_from([1, 50, 2000, 60_000])
steps = st.tuples(lengths, st.lists(lengths, max_size=3), st.none() | lengths, st.booleans())


def add(state, *events):
    for event in events:
        apply(state, ev.Record("s", state.seq + 1, 0.0, event))


@settings(max_examples=60)
@given(st.lists(steps, min_size=1, max_size=12), st.integers(2000, 30_000), st.sampled_from("a字"))
def test_what_is_kept_fits_and_is_well_formed(script, room, letter):
    state = State()
    add(state, ev.RunStarted(RunSettings("/", "m")), ev.Message("the request"))
    for number, (said, results, steer, compacts) in enumerate(script):
        calls = [ToolCall("read", "{}", f"c{number}.{n}") for n in range(len(results))]
        add(state, ev.Reply("m", (Text(letter * said), *calls)))
        add(state, *(ev.ToolResult(c.id, letter * n) for c, n in zip(calls, results, strict=True)))
        add(state, *([ev.Message(letter * steer)] if steer else []))
        if not compacts:
            continue
        before = state.history
        add(state, ev.Compacted("full", "summary", "", *choose(state, room)[:3]))
        history = state.history
        assert history is not before
        assert total(history) < room * 0.75
        assert history[state.run.request_at].text == "the request"
        assert [turn.text for turn in history].count("summary") == 1
        called = [c.id for turn in history if isinstance(turn, ev.Reply) for c in turn.calls]
        assert called == [turn.call for turn in history if isinstance(turn, ev.ToolResult)]


def chosen(room, *turns):
    add(state := State(), ev.RunStarted(RunSettings("/", "m")), *turns)
    return choose(state, room)


def weighing(tokens, make=ev.Message):
    """A turn of exactly this estimate."""
    turn = make("x" * 4 * (tokens - sizes.weight(make(""))))
    assert sizes.weight(turn) == tokens
    return turn


def reply(tokens):
    return weighing(tokens, lambda text: ev.Reply("m", (Text(text),)))


def older(size):
    return 1 in chosen(10_000, weighing(50), weighing(size), weighing(50), reply(100)).pinned


def recent(room):
    return lambda n: chosen(room, weighing(100), reply(room), reply(n - 100), reply(100)).start == 2


def cut(size):
    calling = ev.Reply("m", (ToolCall("ls", "{}", "c"),))
    result = weighing(size - 100 - sizes.weight(calling), lambda text: ev.ToolResult("c", text))
    return chosen(10_000, weighing(100), calling, result).cuts


KEPT = {
    "a quarter of the room": (2500, recent(10_000)),
    "recent tokens": (20_000, recent(200_000)),
    "older messages": (1000, older),
    "latest step": (6000, lambda n: not cut(n)),
    "reply": (3000, lambda n: chosen(10_000, weighing(100), reply(n)).start == 1),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", KEPT)
def test_what_a_compaction_keeps(name):
    limit, is_kept = KEPT[name]
    assert is_kept(limit) and not is_kept(limit + 1)


@pytest.mark.slow
def test_the_files_that_a_compaction_remembers():
    state = State(seen={str(number): "" for number in range(1001)})
    add(state, ev.RunStarted(RunSettings("/", "m")), ev.Compacted("full", "", "", (), 0, {}))
    assert [*state.seen] == [str(number) for number in range(1, 1001)]
