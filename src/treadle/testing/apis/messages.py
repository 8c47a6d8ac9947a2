"""Anthropic Messages."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import count, groupby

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
from treadle.testing.rules import anthropic
from treadle.testing.turns import REFUSED, Call, Turn

EMPTY = "messages and their text blocks must not be empty"
SIGNED_IN = {"thinking": "signature", "redacted_thinking": "data"}
STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", REFUSED: "refusal"}
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def read(body: Json) -> ParsedPrompt:
    messages = [each for message in body["messages"] for each in _messages(message)]
    tools = [tool["name"] for tool in body.get("tools", [])]
    return ParsedPrompt(text_of(parts_of(body.get("system"))), tools, messages)


def _messages(message: Json) -> Iterator[Message]:
    blocks = parts_of(message["content"])
    if not blocks:
        raise Refusal(EMPTY, said="all messages must have non-empty content")
    if any(block["type"] == "text" and not block["text"].strip() for block in blocks):
        raise Refusal(EMPTY, said="messages: text content blocks must contain non-whitespace text")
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
            path = f"messages.{index}.content.{number}"
            yield Piece(path, message["role"], block, signature, block.get("thinking", ""))


def stream(turn: Turn, envelope: Envelope) -> Iterator[Event]:
    yield _opening(envelope)
    indexes = count()
    if turn.reasoning or envelope.signature:
        block: Json = {"type": "thinking", "thinking": "", "signature": ""}
        index = next(indexes)
        *opening, stop = _block(index, block, "thinking_delta", "thinking", turn.reasoning)
        yield from opening
        yield _delta(index, "signature_delta", "signature", envelope.signature)
        yield stop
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
        "usage": {"output_tokens": envelope.usage.output_tokens},
    }
    yield {"type": "message_stop"}


def _opening(envelope: Envelope) -> Json:
    usage = envelope.usage
    message: Json = {
        "id": "msg_scripted",
        "type": "message",
        "role": "assistant",
        "model": MODEL,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {
            "input_tokens": usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens,
            "cache_read_input_tokens": usage.cached_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
            "output_tokens": 0,
        },
    }
    if envelope.dropped:
        message["input_transformations"] = [
            {"type": "thinking_dropped", "path": path, "reason": f"{cause}_binding_mismatch"}
            for path, cause in envelope.dropped.items()
        ]
    return {"type": "message_start", "message": message}


def _block(index: int, block: Json, delta_type: str, field: str, text: str) -> Iterator[Event]:
    yield {"type": "content_block_start", "index": index, "content_block": block}
    yield from in_halves(text, partial(_delta, index, delta_type, field))
    yield {"type": "content_block_stop", "index": index}


def _delta(index: int, kind: str, field: str, piece: str) -> Json:
    return {"type": "content_block_delta", "index": index, "delta": {"type": kind, field: piece}}


def error(status: int, message: str, code: str | None) -> Json:
    kind = ERROR_TYPES.get(status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


API = Api(
    name="messages",
    path_endings=("/messages", ":streamRawPredict"),
    read=read,
    pieces=pieces,
    check=anthropic.check,
    shown=anthropic.shown,
    stream=stream,
    error=error,
    overflow="prompt is too long: {tokens} tokens > {window} maximum",
    history_wording=HistoryWording(
        "`tool_use` ids were found without `tool_result` blocks immediately after: {id}. Each "
        "`tool_use` block must have a corresponding `tool_result` block in the next message.",
        "unexpected `tool_use_id` found in `tool_result` blocks: {id}. Each `tool_result` block "
        "must have a corresponding `tool_use` block in the previous message.",
        "`tool_use` ids must be unique",
    ),
    max_bytes=32 * 2**20,
    signs_text=True,
    names_events=True,
)
