"""What servers really send, through real sockets."""

import json

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from tests.models.support import HELLO, Talk, delta, dripping, parse, piece, serving, sse, streamed
from treadle.core.errors import ModelError
from treadle.core.events import Message, decode_event, encode_event
from treadle.core.provider import ProviderConfig
from treadle.models import sse as events
from treadle.models.apis import APIS
from treadle.testing import bash, raw_call, say, think

END = (delta("tool_calls"), "[DONE]")


async def test_a_conversation_with_reasoning_and_calls(api, scripted, connect):
    scripted.script(
        (think("hm") + say("Two.") + bash("ls") + bash("pwd")).with_usage(100, 20, 60), say("done")
    )
    talk = Talk(connect(scripted.url, api))
    reply = await talk.step()
    assert [json.loads(call.arguments)["command"] for call in reply.calls] == ["ls", "pwd"]
    assert (streamed(talk.shown, "thinking"), streamed(talk.shown, "text")) == ("hm", "Two.")
    usage = reply.usage
    assert (usage.input_tokens, usage.output_tokens, usage.cached_tokens) == (100, 20, 60)
    assert (await talk.step()).text == "done"
    assert scripted.requests[-1].tool_results == [f"ran {call.id}" for call in reply.calls]
    assert (scripted.requests[-1].system, scripted.requests[-1].tools) == ("Be brief.", ["bash"])


@pytest.mark.parametrize("cleanly", [True, False])
async def test_a_stream_that_ends_inside_a_call_is_asked_for_again(api, cleanly, scripted, connect):
    scripted.script(bash("rm -rf build/tmp").cut_once(cleanly=cleanly))
    talk = Talk(connect(scripted.url, api))
    [call] = (await talk.step()).calls
    assert json.loads(call.arguments) == {"command": "rm -rf build/tmp"}
    assert len(talk.retries) == 1


@pytest.mark.parametrize("ending", [(), ("[DONE]",), (delta("error"), "[DONE]")])
async def test_a_gateway_cannot_make_half_a_call_whole(ending, connect):
    half = sse(piece('{"command": "rm -rf build/tm', "bash", index=0, id="a"), *ending)
    async with serving(half, HELLO) as server:
        reply = await Talk(connect(server.url)).step()
    assert (reply.text, reply.calls) == ("hello", [])


@pytest.mark.parametrize("api", ["anthropic", "openai", "openai-chat"])
@pytest.mark.parametrize("arguments", ['{"command": "x" oops', "[1]", '{"a": NaN}'])
async def test_bad_arguments_are_kept_and_go_back_as_an_object(api, arguments, scripted, connect):
    scripted.script(raw_call("bash", arguments), say("sorry"))
    talk = Talk(connect(scripted.url, api))
    assert (await talk.step()).calls[0].arguments == arguments
    await talk.step()
    assert scripted.requests[-1].messages[1].calls[0].arguments == "{}"


@pytest.mark.parametrize(("finish", "stop"), [("length", "length"), ("stop", "end")])
async def test_calls_come_with_the_reason_for_stopping(api, finish, stop, scripted, connect):
    scripted.script(bash("ls").with_finish(finish))
    reply = await Talk(connect(scripted.url, api)).step()
    assert (reply.stop, len(reply.calls)) == (stop, 1)


A, B = '{"a":1}', '{"b":2}'
SHAPES = {
    "ids and no index": [piece(A, "x", id="1"), piece('{"b"', "y", id="2"), piece(":2}")],
    "one index for both": [piece(A, "x", id="1", index=0), piece(B, "y", id="2", index=0)],
    "one index and no id": [piece(A, "x", index=0), piece(B, "y", index=0)],
    "neither": [piece(A, "x"), piece(B, "y")],
    "one id for both": [piece(A, "x", id="1", index=0), piece(B, "y", id="1", index=1)],
    "a name in every delta": [piece('{"a"', "x", index=0), piece(":1}", "x", index=0)],
    "a late name": [piece('{"a"', index=0, id="1"), piece(":1}", "x", index=0)],
    "a new id in every delta": [piece('{"a"', "x", index=0, id="1"), piece(":1}", index=0, id="9")],
    "an object for arguments": [piece({"a": 1}, "x", index=0)],
    "interleaved": [
        piece('{"a"', "x", index=0),
        piece('{"b"', "y", index=1),
        piece(":1}", index=0),
        piece(":2}", index=1),
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
async def test_calls_are_told_apart_however_a_server_labels_them(shape, connect):
    async with serving(sse(*SHAPES[shape], *END)) as server:
        reply = await Talk(connect(server.url)).step()
    expected = [("x", A), ("y", B)] if '"y"' in json.dumps(SHAPES[shape]) else [("x", A)]
    assert [(call.name, call.arguments) for call in reply.calls] == expected


async def test_identical_calls_stay_two_and_empty_arguments_are_an_object(connect):
    async with serving(sse(piece("", "ls", id="1"), piece("", "ls", id="2"), *END)) as server:
        reply = await Talk(connect(server.url)).step()
    assert [(call.name, call.arguments) for call in reply.calls] == [("ls", "{}")] * 2


@pytest.mark.slow
async def test_an_id_that_a_server_reuses_is_unique_on_the_wire(api, scripted, connect):
    again = raw_call("bash", "{}", id="call_0")
    scripted.script(again + again, again, say("done"))
    talk = Talk(connect(scripted.url, api))
    assert [len((await talk.step()).calls) for _ in range(3)] == [2, 1, 0]
    ids = [call.id for message in scripted.requests[-1].messages for call in message.calls]
    assert ids[0] == "call_0" and len(set(ids)) == 3


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
async def test_comments_empty_chunks_and_split_characters_are_read(newline, connect):
    text = json.dumps(delta("stop", content="é🙂\u2028"), ensure_ascii=False)
    stream = f'\ufeffdata:{{"choices":\ndata: []}}\n\n: comment\n\ndata: {text}\n\ndata: [DONE]'
    data = stream.replace("\n", newline).encode()
    async with serving(dripping(*(bytes([byte]) for byte in data))) as server:
        talk = Talk(connect(server.url))
        assert (await talk.step()).text == "é🙂\u2028"
    assert not talk.retries


def test_a_surrogate_pair_split_between_deltas_is_joined_and_a_lone_half_replaced():
    stream = sse(delta(content="\ud83d"), delta(content="\ude42 \ud83d"), *END)
    shown = []
    assert parse("openai-chat", [stream], shown).text == "🙂 \ufffd"
    assert streamed(shown, "text").encode()


OVERLOADS = {
    "anthropic": {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}},
    "openai": {"type": "error", "code": "server_is_overloaded", "message": "Busy"},
    "openai-chat": {"error": {"code": 502, "message": "Busy"}},
    "google": {"error": {"code": 503, "status": "UNAVAILABLE", "message": "Busy"}},
}


@pytest.mark.parametrize("frame", [sse, lambda error: json.dumps({"error": error}).encode()])
async def test_an_overload_inside_a_200_is_retried(api, frame, connect):
    async with serving(frame(OVERLOADS[api])) as server:
        with pytest.raises(ModelError, match="Busy") as caught:
            await Talk(connect(server.url, api, max_retries=2)).step()
    assert (caught.value.fault, len(server.requests)) == ("transient", 3)


async def test_a_stalled_stream_is_given_up(connect):
    async with serving(dripping(sse(delta(content="he")), then_hang=True)) as server:
        talk = Talk(connect(server.url, stall_timeout=0.05, max_retries=1))
        with pytest.raises(ModelError, match="stall_timeout"):
            await talk.step()
    assert "silent for 0.05 s" in talk.retries[0].reason


async def test_a_reply_is_whole_even_if_the_response_never_ends(connect):
    async with serving(dripping(HELLO, then_hang=True)) as server:
        assert (await Talk(connect(server.url)).step()).text == "hello"


async def test_an_endless_line_is_refused(connect, monkeypatch):
    monkeypatch.setattr(events, "MAX_EVENT_BYTES", 2**20)
    async with serving(dripping(b"data: " + b"x" * 2**21, then_hang=True)) as server:
        with pytest.raises(ModelError, match="over 1 MB"):
            await Talk(connect(server.url, max_retries=0)).step()


async def test_a_web_page_is_not_mistaken_for_a_stream(connect):
    async with serving(*(web.Response(text="<html>Sign in</html>") for _ in range(3))) as server:
        with pytest.raises(ModelError, match="no model server, at http://127") as raised:
            await Talk(connect(server.url)).step()
    # A foreground run names it at once, and a detached one waits for the network.
    assert raised.value.unreached and len(server.requests) == 3


async def test_usage_that_never_arrives_is_estimated(connect):
    async with serving(HELLO) as server:
        usage = (await Talk(connect(server.url), "word " * 800).step()).usage
    assert usage.estimated and 1000 < usage.input_tokens < 1200 and usage.output_tokens


async def test_signed_reasoning_goes_back_only_to_the_model_that_wrote_it(api, scripted, catalog):
    scripted.script(think("private") + bash("ls"), say("one"), say("two"))
    models = catalog({"own": ProviderConfig(api, scripted.url)})
    talk = Talk(models.open("own/first"))
    await talk.step()
    await talk.step()
    talk.model = models.open("own/second")
    talk.history.append(Message("again"))
    await talk.step()
    native = next(part.native for part in talk.history[1].parts if part.native)
    signatures = ("signature", "encrypted_content", "thoughtSignature")
    mark = next((native[field] for field in signatures if field in native), "private")
    assert [mark in json.dumps(each.body) for each in scripted.requests] == [False, True, False]


def test_a_blocked_prompt_and_a_filtered_reply_are_told_apart():
    with pytest.raises(ModelError, match="blocked: SAFETY"):
        parse("google", [sse({"promptFeedback": {"blockReason": "SAFETY"}})])
    assert parse("google", [sse({"candidates": [{"finishReason": "SAFETY"}]})]).stop == "refusal"
    assert parse("openai-chat", [sse(delta("stop", refusal="No."))]).stop == "refusal"


VOCABULARY = """type error choices delta content tool_calls function name arguments index id usage
text finish_reason candidates parts finishReason functionCall response output item message
content_block message_delta content_block_start stop_reason response.completed prompt_tokens"""
WORDS = st.sampled_from(VOCABULARY.split())
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


@given(st.sampled_from(sorted(APIS)), st.lists(VALUES, max_size=3))
def test_any_events_give_a_reply_that_can_be_stored_or_a_model_error(api, values):
    try:
        reply = parse(api, [sse(*values, *END)])
    except ModelError:
        return
    assert decode_event(encode_event(reply)) == reply
