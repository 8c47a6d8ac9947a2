"""Request bodies are of the vendors' own types, with no field that those lack."""

import functools
from typing import get_args

import pydantic
import pytest
from msgspec import json
from msgspec.structs import replace

from tests.models.support import body, parse
from tests.models.test_recordings import REPLIES, api_of
from treadle.core.content import Image, Text, Thinking, ToolCall
from treadle.core.events import Message, Reply, ToolResult
from treadle.core.grant import Think

# Importing the three SDKs takes several seconds.
pytestmark = pytest.mark.slow

PICTURE = Image("image/png", b"\x89PNG\xff\xfe")
CALLS = (ToolCall("bash", '{"command": "ls"}', "c1", "a"), ToolCall("no such", "{oops", "c2", "a"))
HISTORY = [
    Message("look", (PICTURE,)),
    Message("a job ended", source="runtime"),
    Reply("other/model", (Thinking("hm", {"signature": "s"}), Text("Looking."), *CALLS)),
    ToolResult("c1", "", images=(PICTURE,)),
    ToolResult("c2", "no such tool", is_error=True),
    Message("go on"),
    Reply("own/m", ()),
    Message("well?"),
]
MODELS = {
    "anthropic": ["claude-haiku-4-5", "claude-sonnet-5-5"],
    "openai": ["gpt-4.1", "gpt-6.2-sol"],
    "openai-chat": ["gpt-6.2-sol"],
    "google": ["gemini-2.5-flash", "gemini-3.8-flash"],
}


@functools.cache
def adapter(api):
    if api == "anthropic":
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as Body
    elif api == "openai":
        from openai.types.responses.response_create_params import (
            ResponseCreateParamsStreaming as Body,
        )
    elif api == "openai-chat":
        from openai.types.chat.completion_create_params import (
            CompletionCreateParamsStreaming as Body,
        )
    else:
        from google.genai import types

        Body = pydantic.create_model(
            "Body",
            contents=list[types.Content],
            systemInstruction=types.Content,
            tools=list[types.Tool],
            toolConfig=(types.ToolConfig | None, None),
            generationConfig=types.GenerationConfig,
        )
    return pydantic.TypeAdapter(list[Body], config={"arbitrary_types_allowed": True})


def consume(checked, sent):
    """pydantic checks the items of an `Iterable` only as they are read."""
    if isinstance(checked, dict):
        for name, value in checked.items():
            consume(value, sent[name])
    elif isinstance(sent, list):
        for pair in zip(checked, sent, strict=True):
            consume(*pair)


def validate(api, sent):
    consume(adapter(api).validate_json(json.encode([sent]), extra="forbid"), [sent])


@pytest.mark.parametrize("think", [None, *get_args(Think)])
def test_a_body_is_of_the_vendors_type(api, think):
    for model in MODELS[api]:
        validate(api, body(api, HISTORY, model=model, think=think))
        options = {"use_tools": False, "max_output": 5000, "cache_key": "session"}
        validate(api, body(api, HISTORY, model=model, think=think, **options))


@pytest.mark.parametrize("name", [name for name in REPLIES if "compatible" not in name])
def test_a_recorded_reply_goes_back_as_the_vendors_type(name, shared):
    reply = parse(api_of(name), [(shared / "streams" / f"{name}.sse").read_bytes()])
    parts = [
        replace(part, id=f"c{n}") if isinstance(part, ToolCall) else part
        for n, part in enumerate(reply.parts)
    ]
    reply = replace(reply, parts=tuple(parts))
    results = [ToolResult(call.id, "ok") for call in reply.calls]
    validate(api_of(name), body(api_of(name), [Message("go"), reply, *results]))


def test_the_check_notices_a_stray_field_deep_in_a_body(api):
    sent = body(api, [Message("look", (PICTURE,))])
    last = (sent.get("messages") or sent.get("input") or sent["contents"])[-1]
    (last.get("content") or last["parts"])[-1]["stray"] = 1
    with pytest.raises(pydantic.ValidationError):
        validate(api, sent)
