"""Gemini's streamGenerateContent."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from treadle.testing.apis.base import (
    MODEL,
    Api,
    CutPoint,
    Envelope,
    Event,
    Json,
    ParsedPrompt,
    image_of,
    in_halves,
    text_of,
)
from treadle.testing.blocks import Piece, listed
from treadle.testing.request import HistoryWording, Message, json_object
from treadle.testing.rules import google
from treadle.testing.turns import REFUSED, Call, Turn

# Gemini takes either base64 alphabet, and Google's SDK sends the URL-safe one.
FROM_URL_SAFE = str.maketrans("-_", "+/")
MAX_BYTES = 20 * 2**20
FINISH_REASONS = {"stop": "STOP", "length": "MAX_TOKENS", REFUSED: "SAFETY"}
ERROR_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}


def read(body: Json) -> ParsedPrompt:
    messages: list[Message] = []
    called: Counter[str] = Counter()
    answered: Counter[str] = Counter()
    for content in body["contents"]:
        if content.get("role") == "model":
            messages.append(_reply(content["parts"], called))
        else:
            messages += _inputs(content["parts"], answered)
    tools = [
        each["name"] for tool in body.get("tools", []) for each in tool["functionDeclarations"]
    ]
    return ParsedPrompt(
        text_of(body.get("systemInstruction", {}).get("parts", [])), tools, messages
    )


def _reply(parts: list[Json], called: Counter[str]) -> Message:
    calls = tuple(
        Call(call["name"], json.dumps(call.get("args", {}), ensure_ascii=False), _id(call, called))
        for part in parts
        if (call := part.get("functionCall"))
    )
    # A client may send a reply back in the pieces in which it was streamed.
    text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
    return Message("assistant", text, calls)


def _inputs(parts: list[Json], answered: Counter[str]) -> Iterator[Message]:
    for part in parts:
        if result := part.get("functionResponse"):
            message = Message(
                "tool", _result_text(result["response"]), call_id=_id(result, answered)
            )
            yield replace(message, images=_images(result.get("parts", [])))
    if others := [part for part in parts if "functionResponse" not in part]:
        yield Message("user", text_of(others), images=_images(others))


def _id(function: Json, seen: Counter[str]) -> str:
    """The id of a call or result. Without ids, a function's nth result answers its nth call."""
    name = function["name"]
    seen[name] += 1
    return function.get("id") or f"{name}#{seen[name]}"


def _result_text(response: Json) -> str:
    text = response.get("output", response.get("error"))
    return text if isinstance(text, str) else json.dumps(response, ensure_ascii=False)


def _images(parts: list[Json]) -> tuple[bytes, ...]:
    images = (part["inlineData"]["data"] for part in parts if "inlineData" in part)
    return tuple(image_of(data.translate(FROM_URL_SAFE)) for data in images)


def pieces(body: Json) -> Iterator[Piece]:
    yield from listed("tools", "tools", body.get("tools", []))
    system = body.get("systemInstruction", {}).get("parts", [])
    yield from listed("systemInstruction.parts", "system", system)
    for index, content in enumerate(body["contents"]):
        yield from listed(f"contents.{index}.parts", content.get("role", "user"), content["parts"])


def stream(turn: Turn, envelope: Envelope) -> Iterator[Event]:
    yield from in_halves(turn.reasoning, lambda piece: _chunk({"text": piece, "thought": True}))
    yield from in_halves(turn.text, lambda piece: _chunk({"text": piece}))
    reason = turn.finish or "stop"
    # The first call carries the signature; in a reply with no calls, the closing part does.
    signature = {"thoughtSignature": envelope.signature} if envelope.signature else {}
    for call in turn.calls:
        # Arguments travel whole, as an object, so a broken call is never sent at all.
        yield CutPoint()
        arguments = json_object(call.arguments or "{}")
        if arguments is None:
            reason = turn.finish or "MALFORMED_FUNCTION_CALL"
            break
        function = {"id": call.id, "name": call.name, "args": arguments}
        yield _chunk({"functionCall": function, **signature})
        signature = {}
    usage = envelope.usage
    yield {
        **_chunk({"text": "", **signature}, finishReason=FINISH_REASONS.get(reason, reason)),
        "usageMetadata": {
            "promptTokenCount": usage.input_tokens,
            "cachedContentTokenCount": usage.cached_tokens,
            "candidatesTokenCount": usage.output_tokens,
            "totalTokenCount": usage.input_tokens + usage.output_tokens,
        },
    }


def _chunk(part: Json, **fields: str) -> Json:
    candidate = {"content": {"role": "model", "parts": [part]}, "index": 0, **fields}
    return {"candidates": [candidate], "modelVersion": MODEL}


def error(status: int, message: str, code: str | None) -> Json:
    kind = ERROR_STATUSES.get(status, "INTERNAL")
    return {"error": {"code": status, "message": message, "status": kind}}


API = Api(
    name="gemini",
    path_endings=(":streamGenerateContent",),
    read=read,
    pieces=pieces,
    check=google.check,
    shown=google.shown,
    stream=stream,
    error=error,
    overflow=(
        "The input token count ({tokens}) exceeds the maximum number of tokens allowed ({window})."
    ),
    history_wording=HistoryWording(
        google.UNANSWERED,
        "Please ensure that function response turn comes immediately after a function call turn.",
    ),
    max_bytes=MAX_BYTES,
    too_large=(400, f"Request payload size exceeds the limit: {MAX_BYTES} bytes."),
)
