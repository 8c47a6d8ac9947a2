"""Each rule of a provider, with a request on either side of it."""

import base64
import io

import pytest
from PIL import Image

from tests.testing.wire import (
    GPT,
    MARK,
    assistant,
    chat,
    gemini,
    messages,
    responses,
    send,
    text,
    user,
)
from treadle.testing import say

HAIKU = "claude-haiku-4-5"
HI = user("hi")
ANSWER = {"role": "assistant", "content": "so"}


def png(width):
    Image.new("1", (width, 1)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def images(data, count=1, **fields):
    source = {"type": "base64", "data": base64.b64encode(data).decode()}
    return messages(user(*[{"type": "image", "source": source}] * count), **fields)


def thinking(kind, **more):
    return {"thinking": {"type": kind, **more}}


def claude_call(id):
    use = {"type": "tool_use", "id": id, "name": "read", "input": {}}
    return messages(HI, assistant(use), user({"type": "tool_result", "tool_use_id": id}))


def chat_call(model="scripted", id="a", result="ok", extra=None, **fields):
    call = {"id": id, "function": {"name": "read", "arguments": "{}"}, **(extra or {})}
    reply = {"role": "assistant", "tool_calls": [call], **fields}
    return chat(HI, reply, {"role": "tool", "tool_call_id": id, "content": result}, model=model)


def openai_call(**fields):
    call = {"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}", **fields}
    output = {"type": "function_call_output", "call_id": call["call_id"], "output": "ok"}
    return responses(HI, call, output)


def gemini_calls(signature, *after, together=True):
    call, result = {"name": "read"}, {"functionResponse": {"name": "read", "response": {}}}
    parts = [{"functionCall": call, "thoughtSignature": signature}, {"functionCall": call}]
    turns = [[result, result]] if together else [[result], [result]]
    return gemini(
        {"role": "user", "parts": [{"text": "hi"}]},
        {"role": "model", "parts": parts},
        *({"role": "user", "parts": each} for each in (*turns, *after)),
    )


def gemini_thinking(**config):
    return gemini(generationConfig={"thinkingConfig": config})


SKIP = "skip_thought_signature_validator"
PICTURE = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}

# The words of the refusal, a request from a value, a value that is taken, and one that is not.
RULES = [
    ("allowed size: 8000 pixels", lambda it: images(png(it)), 8000, 8001),
    ("many-image requests: 2000 pixels", lambda it: images(png(2001), it), 20, 21),
    ("many-image requests: 2000 pixels", lambda it: images(png(it), 21), 2000, 2001),
    ("image exceeds 5 MB", lambda it: images(bytes(it)), 3_932_160, 3_932_161),
    ("101 images > 100", lambda it: images(b"x", it, model=HAIKU), 100, 101),
    ("601 images > 600", lambda it: images(b"x", it), 600, 601),
    ("maximum allowed number of output", lambda it: messages(max_tokens=it), 128_000, 128_001),
    ("type.disabled", lambda it: messages(**thinking(it)), "between_tools", "disabled"),
    ("type.enabled", lambda it: messages(**thinking(it)), "adaptive", "enabled"),
    (
        "type.between_tools",
        lambda it: messages(model=it, **thinking("between_tools")),
        "claude-sonnet-5-5",
        "claude-opus-5-5",
    ),
    (
        "between_tools.display: Extra inputs",
        lambda it: messages(**thinking(it, display="summarized")),
        "adaptive",
        "between_tools",
    ),
    (
        "adaptive.block_binding: Extra inputs",
        lambda it: messages(**thinking("adaptive", **it)),
        {},
        {"block_binding": {}},
    ),
    (
        "when thinking is disabled",
        lambda it: messages(output_config={"effort": it}, **thinking("between_tools")),
        "high",
        "xhigh",
    ),
    ("effort level", lambda it: messages(output_config={"effort": it}), "xhigh", "minimal"),
    (
        "greater than or equal to 1024",
        lambda it: messages(model=HAIKU, **thinking("enabled", budget_tokens=it)),
        1024,
        1023,
    ),
    (
        "must be greater than `thinking.budget_tokens`",
        lambda it: messages(model=HAIKU, **thinking("enabled", budget_tokens=it)),
        1999,
        2000,
    ),
    ("`temperature`", lambda it: messages(temperature=it, **thinking("adaptive")), 1, 0),
    ("maximum of 4 blocks", lambda it: messages(user(*[text("a", **MARK)] * it)), 4, 5),
    ("non-whitespace", lambda it: messages(user(it)), "a", " \n"),
    ("prefill", lambda it: messages(HI, ANSWER, *it), [HI], []),
    ("tool_use.id", claude_call, "a-b_1", "functions.read:0"),
    ("tool_use.id", claude_call, "a" * 64, "a" * 65),
    ("custom.name", lambda it: messages(tools=[{"name": it}]), "a" * 128, "a" * 129),
    ("must be unique", lambda it: messages(tools=[{"name": "a"}, {"name": it}]), "b", "a"),
    (
        "at the top level",
        lambda it: messages(tools=[{"name": "a", "input_schema": {it: []}}]),
        "required",
        "anyOf",
    ),
    ("maximum length 40", lambda it: chat_call(id="a" * it), 40, 41),
    ("maximum length 64", lambda it: chat(tools=[{"function": {"name": "a" * it}}]), 64, 65),
    ("only allowed for messages with role 'user'", lambda it: chat_call(result=it), "ok", PICTURE),
    ("Use 'max_completion_tokens'", lambda it: chat(model=it, max_tokens=99), "scripted", GPT),
    (
        "must be passed back",
        lambda it: chat_call("deepseek-v4-pro", **it),
        {"reasoning_content": ""},
        {},
    ),
    ("length of 9", lambda it: chat_call("mistral-medium-latest", it), "abcdefgh1", "call_1"),
    ("'max'", lambda it: chat(model="grok-4.7", reasoning_effort=it), "xhigh", "max"),
    (
        "missing a thought_signature",
        lambda it: chat_call("gemini-3.8-flash", extra=it),
        {"extra_content": {"google": {"thought_signature": SKIP}}},
        {},
    ),
    ("'minimal'", lambda it: responses(reasoning={"effort": it}), "xhigh", "minimal"),
    ("'none'", lambda it: responses(model=it, reasoning={"effort": "none"}), "gpt-6-luna", GPT),
    ("below minimum", lambda it: responses(max_output_tokens=it), 16, 15),
    ("too large", lambda it: responses(max_output_tokens=it), 128_000, 128_001),
    ("does not match pattern", lambda it: responses(tools=[{"name": it}]), "a-b", "a.b"),
    ("maximum length 64", lambda it: openai_call(call_id="a" * it), 64, 65),
    ("begins with 'fc'", lambda it: openai_call(id=it), "fc_1", "call_1"),
    ("required 'reasoning' item", lambda it: openai_call(**it), {}, {"id": "fc_1_r"}),
    ("following item", lambda it: responses(HI, REASONING, *it, HI, store=True), [ANSWER], []),
    ("not persisted", lambda it: responses(HI, REASONING, ANSWER, HI, store=it), True, False),
    ("missing a thought_signature", gemini_calls, SKIP, None),
    ("Corrupted thought signature", gemini_calls, SKIP, "AAAA"),
    ("missing a thought_signature", lambda it: gemini_calls(None, *it), [[{"text": "hi"}]], []),
    ("function response parts", lambda it: gemini_calls(SKIP, together=it), True, False),
    ("level MINIMAL", lambda it: gemini_thinking(thinkingLevel=it), "low", "minimal"),
    ("Budget 0", lambda it: gemini_thinking(thinkingBudget=it), 128, 0),
    (
        "supported range",
        lambda it: gemini(generationConfig={"maxOutputTokens": it}),
        65_536,
        65_537,
    ),
    (
        "function name",
        lambda it: gemini(tools=[{"functionDeclarations": [{"name": it}]}]),
        "_a",
        "1a",
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize(("words", "made", "good", "bad"), RULES, ids=[rule[0] for rule in RULES])
def test_a_rule_refuses_only_what_breaks_it(model, words, made, good, bad):
    model.respond(lambda request: say("accepted"))
    assert send(model, made(good))[0] == 200, model.refusals
    status, message = send(model, made(bad))
    assert status == (404 if words == "not persisted" else 400)
    assert words in message


@pytest.mark.parametrize(("made", "megabytes", "status"), [(messages, 32, 413), (gemini, 20, 400)])
def test_a_request_that_is_too_large_is_refused(model, made, megabytes, status):
    assert send(model, made(padding="x" * megabytes * 2**20))[0] == status
    assert "exceeds the" in model.refusals[0]
