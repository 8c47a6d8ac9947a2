"""`<think>` at the start of a reply is reasoning, and a refusal leaves nothing of a reply."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models.support import Talk, body, delta, parse, sse, streamed
from treadle.core.content import Thinking
from treadle.core.events import Message
from treadle.testing import bash, say, think

PIECES = st.sampled_from(["<think>", "</think>", "<th", "ink>", "</", "<", " \n", "so", ">"])


def read(*pieces):
    shown = []
    events = [delta(content=piece) for piece in pieces]
    reply = parse("openai-chat", [sse(*events, delta("stop"))], shown)
    thought = "".join(part.text for part in reply.parts if isinstance(part, Thinking))
    assert (streamed(shown, "thinking"), streamed(shown, "text")) == (thought, reply.text)
    return reply, thought


@pytest.mark.parametrize(
    ("content", "thought", "text"),
    [
        ("\n<think>a < b</think>\n\nYes.", "a < b", "Yes."),
        ("<think>never closed </thi", "never closed </thi", ""),
        ("<think></think>Use <think>x</think>", "", "Use <think>x</think>"),
        ("Use <think>x</think>", "", "Use <think>x</think>"),
        (" <thin", "", " <thin"),
    ],
)
def test_only_a_tag_at_the_start_holds_reasoning(content, thought, text):
    for pieces in ([content], content):
        reply, found = read(*pieces)
        assert (found, reply.text) == (thought, text)


@given(st.lists(PIECES, max_size=8))
def test_a_model_is_sent_back_the_text_that_it_wrote(pieces):
    reply, _ = read(*pieces, "</think>done")
    sent = body("openai-chat", [Message("go"), reply])["messages"][2]
    assert sent == {"role": "assistant", "content": "".join(pieces) + "</think>done"}


async def test_the_tag_is_reasoning_on_every_api(api, scripted, connect):
    scripted.script(say("<think>hm</think> Yes."), say("ok"))
    talk = Talk(connect(scripted.url, api))
    assert (await talk.step()).text == streamed(talk.shown, "text") == "Yes."
    await talk.step()
    assert scripted.requests[-1].messages[1].text == "<think>hm</think> Yes."


async def test_a_refusal_discards_what_came_before_it(api, scripted, connect):
    reason = {"anthropic": "refusal", "google": "SAFETY"}.get(api, "content_filter")
    scripted.script((think("hm") + say("First,") + bash("rm x")).with_finish(reason))
    reply = await Talk(connect(scripted.url, api)).step()
    assert (reply.stop, reply.parts) == ("refusal", ())


def test_the_words_of_a_refusal_are_kept():
    reply = parse("openai-chat", [sse(delta(content="First,"), delta("stop", refusal="I cannot."))])
    assert (reply.stop, reply.text) == ("refusal", "I cannot.")
