"""Anthropic Messages."""

import json
from collections.abc import Iterator
from itertools import count, groupby

from treadle.testing.apis.base import (
    MODEL,
    SIGNATURE,
    Api,
    Event,
    Json,
    Prompt,
    image_of,
    in_halves,
    parts_of,
    text_of,
)
from treadle.testing.blocks import Piece, listed
from treadle.testing.request import Message, Refusal
from treadle.testing.turns import Call, Turn, Usage

SIGNED_IN = {"thinking": "signature", "redacted_thinking": "data"}
STOP_REASONS = {"stop": "end_turn", "length": "max_tokens"}
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def read(body: Json) -> Prompt:
    messages = [each for message in body["messages"] for each in _messages(message)]
    tools = [tool["name"] for tool in body.get("tools", [])]
    return Prompt(text_of(parts_of(body.get("system"))), tools, messages)


def _messages(message: Json) -> Iterator[Message]:
    blocks = parts_of(message["content"])
    if not blocks or any(block.get("text") == "" for block in blocks):
        raise Refusal("messages and their text blocks must not be empty")
    if message["role"] == "assistant":
        calls = tuple(
            Call(block["name"], json.dumps(block["input"], ensure_ascii=False), block["id"])
            for block in blocks
            if block["type"] == "tool_use"
        )
        yield Message("assistant", text_of(blocks), calls)
        return
    for are_results, run in groupby(blocks, lambda block: block["type"] == "tool_result"):
        if are_results:
            for block in run:
                parts = parts_of(block.get("content"))
                yield Message("tool", text_of(parts), (), _images(parts), block["tool_use_id"])
        else:
            parts = list(run)
            yield Message("user", text_of(parts), images=_images(parts))


def _images(blocks: list[Json]) -> tuple[bytes, ...]:
    return tuple(image_of(block["source"]["data"]) for block in blocks if block["type"] == "image")


def pieces(body: Json) -> Iterator[Piece]:
    yield from listed("tools", "tools", body.get("tools", []))
    yield from listed("system", "system", parts_of(body.get("system")))
    for index, message in enumerate(body["messages"]):
        for number, block in enumerate(parts_of(message["content"])):
            field = SIGNED_IN.get(block["type"])
            signature = block.get(field, "") if field else None
            yield Piece(f"messages.{index}.content.{number}", message["role"], block, signature)


def stream(turn: Turn, usage: Usage) -> Iterator[Event]:
    yield _opening(usage)
    indexes = count()
    if turn.reasoning:
        block: Json = {"type": "thinking", "thinking": "", "signature": ""}
        yield from _block(next(indexes), block, "thinking_delta", "thinking", turn.reasoning)
    if turn.text:
        block = {"type": "text", "text": ""}
        yield from _block(next(indexes), block, "text_delta", "text", turn.text)
    for call in turn.calls:
        block = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
        yield from _block(next(indexes), block, "input_json_delta", "partial_json", call.arguments)
    reason = turn.finish or ("tool_use" if turn.calls else "stop")
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": STOP_REASONS.get(reason, reason), "stop_sequence": None},
        "usage": {"output_tokens": usage.output_tokens},
    }
    yield {"type": "message_stop"}


def _opening(usage: Usage) -> Json:
    message: Json = {
        "id": "msg_scripted",
        "type": "message",
        "role": "assistant",
        "model": MODEL,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {
            "input_tokens": usage.input_tokens - usage.cached_tokens,
            "cache_read_input_tokens": usage.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": 0,
        },
    }
    return {"type": "message_start", "message": message}


def _block(index: int, block: Json, delta_type: str, field: str, text: str) -> Iterator[Event]:
    def delta(**fields: str) -> Json:
        return {"type": "content_block_delta", "index": index, "delta": fields}

    yield {"type": "content_block_start", "index": index, "content_block": block}
    yield from in_halves(text, lambda piece: delta(type=delta_type, **{field: piece}))
    if "signature" in block:
        yield delta(type="signature_delta", signature=SIGNATURE)
    yield {"type": "content_block_stop", "index": index}


def error(status: int, message: str, code: str | None) -> Json:
    kind = ERROR_TYPES.get(status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


API = Api(
    name="messages",
    path_ending="/messages",
    read=read,
    pieces=pieces,
    stream=stream,
    error=error,
    overflow="prompt is too long: {tokens} tokens > {window} maximum",
    names_events=True,
)
