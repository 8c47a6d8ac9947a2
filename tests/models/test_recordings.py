"""Streams recorded from real providers give what their description says, however they are cut."""

import json
import random
from itertools import pairwise

import pytest
from aiohttp import web

from tests.models.support import Talk, body, parse, serving, streamed
from treadle.core.content import Opaque, Thinking
from treadle.core.errors import ModelError
from treadle.core.events import Message

READ = [("read_file", {"path": "a.txt"})]
NUMBER = "The number is 4217."
RATE = [("get_exchange_rate", {"from_currency": "USD", "to_currency": "EUR"})]

# The text (None where the description gives none), the calls, and input and output tokens.
REPLIES = {
    "anthropic/text": ("Hello", [], (10, 4)),
    "anthropic/parallel_tools_empty_args": ("", [("pelican_name_generator", {})] * 2, (542, 62)),
    "anthropic/thinking_then_tool": ("", [("fixed_version", {})], (598, 92)),
    "anthropic/redacted_thinking": (None, [], (92, 189)),
    "anthropic/server_tool_then_tool": (None, RATE, (1591, 175)),
    "openai-chat/text": ("The capital of the UK is London.", [], (78, 9)),
    "openai-chat/parallel_tools": ("", [("get_country", {}), ("get_product_name", {})], (364, 40)),
    "openai-chat/tool_split_args": ("", [("multiply", {"a": 1231, "b": 2331})], (54, 20)),
    "openai-responses/text": ("pong", [], (11, 5)),
    "openai-responses/reasoning_commentary_tool": (
        None,
        [("get_capital", {"country": "PotatoLand"})],
        (63, 69),
    ),
    "openai-responses/deepseek_reasoning_tool": (
        "",
        [("get_temperature", {"city": "Tokyo"})],
        (366, 59),
    ),
    "gemini/text": (None, [], (13, 8)),
    "gemini/thinking": (None, [], (34, 469 + 787)),
    "gemini/tool_thought_signature": ("", [("get_country", {})], (29, 10 + 202)),
    "openai-compatible/openrouter_repeated_name_no_finish": ("", [("llm_version", {})], (57, 17)),
    "openai-compatible/openrouter_reasoning_details": ("2 + 2 = 4", [], (43, 36)),
    "openai-compatible/zai_reasoning_content": ("4", [], (13, 564)),
    "openai-compatible/mistral_thinking_content_list": (None, [], (10, 232)),
    "llama-cpp/chat_tool": ("", READ, None),
    "llama-cpp/chat_text": (NUMBER, [], None),
    "llama-cpp/messages_tool": ("", READ, (583, 33)),
    "llama-cpp/messages_text": (NUMBER, [], None),
    "llama-cpp/responses_tool": ("", READ, (583, 33)),
    "llama-cpp/responses_text": (NUMBER, [], None),
}
ERRORS = {
    "openai-compatible/openrouter_error_in_200": ("Token limit reached", "refused"),
    "openai-compatible/groq_error_event": ("tool_use_failed", "transient"),
}
CUT = "llama-cpp/chat_cut_by_max_tokens"


def api_of(name):
    words = {"anthropic": "anthropic", "messages": "anthropic", "responses": "openai"}
    words["gemini"] = "google"
    return next((api for word, api in words.items() if word in name), "openai-chat")


def cuttings(data):
    yield [data]
    yield [data[n : n + 1] for n in range(len(data))]
    for seed in range(5):
        cuts = sorted(random.Random(seed).sample(range(len(data)), 40))
        yield [data[start:end] for start, end in pairwise([0, *cuts, len(data)])]


@pytest.fixture
def recording(shared):
    return lambda name: (shared / "streams" / f"{name}.sse").read_bytes()


@pytest.fixture
def reply_in(recording):
    return lambda name: parse(api_of(name), [recording(name)])


@pytest.fixture
def replayed(reply_in):
    """The recorded reply, as it goes back to its model."""

    def replayed(name):
        sent = body(api_of(name), [Message("go"), reply_in(name)])
        entries = sent.get("messages") or sent.get("input") or sent["contents"]
        return [each for each in entries if each.get("role") not in ("system", "user")]

    return replayed


def test_every_recording_is_covered(shared):
    found = {f"{path.parent.name}/{path.stem}" for path in shared.glob("streams/*/*.sse")}
    assert found == {*REPLIES, *ERRORS, CUT}


@pytest.mark.parametrize("name", REPLIES)
def test_a_recording_gives_its_reply(name, recording, reply_in):
    text, calls, tokens = REPLIES[name]
    reply = reply_in(name)
    assert reply.text == text if text is not None else reply.text
    assert [(call.name, json.loads(call.arguments)) for call in reply.calls] == calls
    assert tokens in (None, (reply.usage.input_tokens, reply.usage.output_tokens))
    assert reply.stop == "end"
    thinking = "".join(part.text for part in reply.parts if isinstance(part, Thinking))
    for pieces in cuttings(recording(name)):
        shown = []
        assert parse(api_of(name), pieces, shown) == reply
        assert (streamed(shown, "text"), streamed(shown, "thinking")) == (reply.text, thinking)


@pytest.mark.parametrize("name", [name for name, (_, calls, _) in REPLIES.items() if calls])
def test_a_recording_that_ends_early_never_gives_part_of_its_calls(name, recording, reply_in):
    data, whole = recording(name), reply_in(name)
    for end in range(0, len(data), 37):
        try:
            assert parse(api_of(name), [data[:end]]).calls == whole.calls
        except ModelError as error:
            assert error.fault == "transient"


@pytest.mark.parametrize("name", ERRORS)
def test_a_recorded_error_in_a_200_stream_is_an_error(name, recording):
    words, fault = ERRORS[name]
    for pieces in cuttings(recording(name)):
        with pytest.raises(ModelError, match=words) as caught:
            parse("openai-chat", pieces)
        assert caught.value.fault == fault


def test_a_call_cut_by_the_token_limit_is_marked(recording):
    for pieces in cuttings(recording(CUT)):
        reply = parse("openai-chat", pieces)
        assert (reply.stop, reply.parts[-1].arguments) == ("length", '{"path": "a')


async def test_the_recorded_overflow_is_one(shared, connect):
    refusal = web.Response(
        status=400, body=(shared / "streams/llama-cpp/overflow_400.json").read_bytes()
    )
    async with serving(refusal) as server:
        with pytest.raises(ModelError, match="3010 tokens") as caught:
            await Talk(connect(server.url)).step()
    assert caught.value.fault == "overflow"


def test_cached_tokens_and_a_stated_cost_are_read(reply_in):
    assert reply_in("openai-responses/deepseek_reasoning_tool").usage.cached_tokens == 256
    assert reply_in("llama-cpp/messages_tool").usage.cached_tokens == 582
    assert reply_in("openai-compatible/openrouter_reasoning_details").usage.cost_usd == 0.000669


def test_anthropic_gets_its_blocks_back_in_order(replayed, reply_in, recording):
    def blocks(name):
        return replayed(f"anthropic/{name}")[0]["content"]

    thinking, call = blocks("thinking_then_tool")
    assert f'"{thinking["signature"]}"'.encode() in recording("anthropic/thinking_then_tool")
    assert thinking["signature"] and thinking["thinking"] and call["input"] == {}
    kinds = [block["type"] for block in blocks("redacted_thinking")]
    assert kinds == ["redacted_thinking", "redacted_thinking", "text"]
    parts = reply_in("anthropic/server_tool_then_tool").parts
    use = next(part.native for part in parts if isinstance(part, Opaque))
    assert use["type"] == "server_tool_use" and use["input"]
    assert use in blocks("server_tool_then_tool")


def test_responses_gets_reasoning_and_phase_back(replayed):
    reasoning, message, call = replayed("openai-responses/reasoning_commentary_tool")
    assert reasoning["encrypted_content"] and call["id"].startswith("fc")
    assert message["phase"] == "commentary"
    assert replayed("openai-responses/text")[0]["phase"] == "final_answer"


def test_gemini_gets_each_signature_back_on_its_own_part(replayed, recording):
    for name in ("gemini/thinking", "gemini/tool_thought_signature"):
        events = [json.loads(line[5:]) for line in recording(name).splitlines() if line]
        parts = [part for event in events for part in event["candidates"][0]["content"]["parts"]]
        [signed] = [part for part in parts if "thoughtSignature" in part]
        assert signed in replayed(name)[0]["parts"]


def test_compatible_servers_get_reasoning_back_as_it_came(replayed):
    [message] = replayed("openai-compatible/openrouter_reasoning_details")
    [detail] = message["reasoning_details"]
    assert detail["text"] == "This is a simple arithmetic question. 2+2 equals 4."
    assert detail["signature"].startswith("Et0B")
    assert replayed("openai-compatible/zai_reasoning_content")[0]["reasoning_content"]
    content = replayed("openai-compatible/mistral_thinking_content_list")[0]["content"]
    assert [part["type"] for part in content] == ["thinking", "text"]
