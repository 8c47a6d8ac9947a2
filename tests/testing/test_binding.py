"""Claude's thinking: what it is bound to, and how much of it a client sees."""

import pytest

from tests.testing.wire import MARK, assistant, chat, messages, send, text, user
from treadle.testing import call, empty, say, think

BOUND = "The block is bound to a different conversation"
BETA = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
DROP = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}


def blocks_of(events):
    blocks = [event["content_block"] for event in events if "content_block" in event]
    for event in events:
        if event["type"] == "content_block_delta":
            for name, piece in event["delta"].items() - {("type", event["delta"]["type"])}:
                blocks[event["index"]][name] = blocks[event["index"]].get(name, "") + piece
    return blocks


@pytest.fixture
def history(model):
    """Three replies, each of which begins with thinking."""
    model.respond(lambda request: say("so"))
    history = [user("one")]
    for _ in range(3):
        history += [assistant(*blocks_of(send(model, messages(*history))[1])), user("more")]
    return history


@pytest.mark.parametrize("change", [{"system": "new"}, {"tools": [{"name": "new"}]}])
def test_thinking_is_bound_to_the_system_prompt_and_the_tools(model, history, change):
    assert BOUND in send(model, messages(*history, **change))[1]


def test_the_refusal_names_the_first_block_after_the_change(model, history):
    history[2] = user("other")
    assert send(model, messages(*history))[1].startswith("messages.3.content.0: Invalid")


def test_marks_settings_and_the_form_of_a_text_change_nothing(model, history):
    history[0], history[2] = user(text("one", **MARK)), {"role": "user", "content": "more"}
    assert send(model, messages(*history, max_tokens=5, tool_choice={"type": "none"}))[0] == 200
    assert model.requests[-1].extends(model.requests[-2])


@pytest.mark.parametrize(
    ("stripped", "status"), [([1], 200), ([5], 200), ([1, 3, 5], 200), ([3], 400)]
)
def test_thinking_may_be_left_out_at_either_end_but_not_between(model, history, stripped, status):
    for index in stripped:
        del history[index]["content"][0]
    assert send(model, messages(*history))[0] == status


@pytest.mark.parametrize("field", ["thinking", "signature"])
def test_thinking_must_come_back_unchanged(model, history, field):
    history[1]["content"][0][field] += "x"
    assert send(model, messages(*history))[1].endswith("Invalid `signature` in `thinking` block")


def test_drop_block_drops_what_is_stale_and_later_thinking_holds(model, history):
    history[2] = user("other")
    stale = {"messages.3.content.0": "prefix", "messages.5.content.0": "prefix"}
    for _ in range(2):
        events = send(model, messages(*history, thinking=DROP), BETA)[1]
        assert [it["path"] for it in events[0]["message"]["input_transformations"]] == [*stale]
        assert model.requests[-1].outcome.dropped == stale
        history += [assistant(*blocks_of(events)), user("more")]


def test_another_models_thinking_is_dropped_without_an_error(model, history):
    assert send(model, messages(*history, model="claude-opus-5-5"))[0] == 200
    assert [*model.requests[-1].outcome.dropped.values()] == ["model"] * 3


@pytest.mark.parametrize(
    ("thinking", "shown"),
    [
        (None, ""),
        ({"type": "adaptive", "display": "summarized"}, "Hmm\n\nI will look."),
        ({"type": "between_tools"}, "I will look."),
    ],
)
def test_narration_arrives_as_thinking(model, thinking, shown):
    model.script(think("Hmm") + say("I will look.") + call("read"))
    thought, use = blocks_of(send(model, messages(thinking=thinking))[1])
    assert (thought["thinking"], use["type"]) == (shown, "tool_use")


def test_a_reply_can_be_empty_or_all_thinking(model):
    model.script(empty().without_step(), think("Hmm").with_finish("length"))
    assert blocks_of(send(model, messages())[1]) == []
    events = send(model, messages())[1]
    assert [block["type"] for block in blocks_of(events)] == ["thinking"]
    assert events[-2]["delta"]["stop_reason"] == "max_tokens"


def test_a_model_that_always_signs_binds_on_chat_completions_too(model):
    model.signs = True
    model.respond(lambda request: say("so"))
    details = send(model, chat(user("one")))[1][1]["choices"][0]["delta"]
    later = [assistant("so") | details, user("more")]
    assert send(model, chat(user("one"), *later))[0] == 200
    assert BOUND in send(model, chat(user("two"), *later))[1]
