"""OpenAI Chat Completions."""

from collections.abc import Iterator
from functools import partial

from treadle.testing.apis.base import (
    MODEL,
    Api,
    Envelope,
    Event,
    Json,
    ParsedPrompt,
    image_of,
    in_halves,
    parts_of,
    text_of,
)
from treadle.testing.blocks import Piece, listed
from treadle.testing.request import HistoryWording, Message, Refusal
from treadle.testing.rules import compatibles
from treadle.testing.turns import REFUSED, Call, TokenCounts, Turn

MAX_BYTES = 512 * 2**20
OWN_PIECES = ("role", "content", "reasoning_details")


def read(body: Json) -> ParsedPrompt:
    system: list[Json] = []
    messages = []
    for message in body["messages"]:
        if message["role"] in ("system", "developer"):
            system += parts_of(message["content"])
        else:
            messages.append(_message(message))
    tools = [tool["function"]["name"] for tool in body.get("tools", [])]
    return ParsedPrompt(text_of(system), tools, messages)


def _message(message: Json) -> Message:
    if message["role"] not in ("user", "assistant", "tool"):
        raise Refusal(f"{message['role']!r} is not a role")
    parts = parts_of(message.get("content"))
    return Message(
        message["role"],
        text_of(parts),
        calls=tuple(
            Call(call["function"]["name"], call["function"]["arguments"], call["id"])
            for call in message.get("tool_calls") or []
        ),
        images=tuple(image_of(part["image_url"]["url"]) for part in parts if "image_url" in part),
        call_id=message.get("tool_call_id", ""),
    )


def pieces(body: Json) -> Iterator[Piece]:
    yield from listed("tools", "tools", body.get("tools", []))
    for index, message in enumerate(body["messages"]):
        path, role = f"messages.{index}", message["role"]
        for number, detail in enumerate(message.get("reasoning_details") or []):
            signature = detail.get("signature") or detail.get("data")
            yield Piece(f"{path}.reasoning_details.{number}", role, detail, signature)
        if rest := {name: it for name, it in message.items() if name not in OWN_PIECES}:
            yield Piece(path, role, rest)
        yield from listed(f"{path}.content", role, parts_of(message.get("content")))


def stream(turn: Turn, envelope: Envelope) -> Iterator[Event]:
    yield _delta({"role": "assistant"})
    yield from in_halves(turn.reasoning, lambda piece: _delta({"reasoning_content": piece}))
    signs_calls = envelope.vendor == "google"
    if envelope.signature and not signs_calls:
        detail = {"type": "reasoning.encrypted", "data": envelope.signature, "index": 0}
        yield _delta({"reasoning_details": [detail]})
    yield from in_halves(turn.text, lambda piece: _delta({"content": piece}))
    for index, call in enumerate(turn.calls):
        function = {"name": call.name, "arguments": ""}
        opening = {"index": index, "id": call.id, "type": "function", "function": function}
        if signs_calls and index == 0:
            opening["extra_content"] = {"google": {"thought_signature": envelope.signature}}
        yield _delta({"tool_calls": [opening]})
        yield from in_halves(call.arguments, partial(_arguments, index))
    reason = turn.finish or ("tool_calls" if turn.calls else "stop")
    yield _delta({}, finish="content_filter" if reason == REFUSED else reason)
    yield _chunk(choices=[], usage=_tokens(envelope.usage))


def _tokens(usage: TokenCounts) -> Json:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {
            "cached_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
    }


def _arguments(index: int, piece: str) -> Json:
    return _delta({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})


def _delta(delta: Json, finish: str | None = None) -> Json:
    return _chunk(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])


def _chunk(**fields: object) -> Json:
    return {
        "id": "chatcmpl-scripted",
        "object": "chat.completion.chunk",
        "created": 0,
        "model": MODEL,
        **fields,
    }


def error(status: int, message: str, code: str | None) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


API = Api(
    name="chat",
    path_endings=("/chat/completions",),
    read=read,
    pieces=pieces,
    check=compatibles.check,
    shown=compatibles.shown,
    stream=stream,
    error=error,
    overflow=(
        "This model's maximum context length is {window} tokens. "
        "However, your messages resulted in {tokens} tokens."
    ),
    history_wording=HistoryWording(
        "An assistant message with 'tool_calls' must be followed by tool messages responding to "
        "each 'tool_call_id'. The following tool_call_ids did not have response messages: {id}",
        "Invalid parameter: messages with role 'tool' must be a response to a preceeding message "
        "with 'tool_calls'.",
    ),
    max_bytes=MAX_BYTES,
    terminator=b"data: [DONE]\n\n",
)
