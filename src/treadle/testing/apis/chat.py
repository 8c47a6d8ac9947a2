"""OpenAI Chat Completions."""

from collections.abc import Iterator
from functools import partial

from treadle.testing.apis.base import (
    MODEL,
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

OWN_PIECES = ("role", "content", "reasoning_details")


def read(body: Json) -> Prompt:
    system: list[Json] = []
    messages = []
    for message in body["messages"]:
        if message["role"] in ("system", "developer"):
            system += parts_of(message["content"])
        else:
            messages.append(_message(message))
    tools = [tool["function"]["name"] for tool in body.get("tools", [])]
    return Prompt(text_of(system), tools, messages)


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


def stream(turn: Turn, usage: Usage) -> Iterator[Event]:
    yield _delta({"role": "assistant"})
    yield from in_halves(turn.reasoning, lambda piece: _delta({"reasoning_content": piece}))
    yield from in_halves(turn.text, lambda piece: _delta({"content": piece}))
    for index, call in enumerate(turn.calls):
        function = {"name": call.name, "arguments": ""}
        opening = {"index": index, "id": call.id, "type": "function", "function": function}
        yield _delta({"tool_calls": [opening]})
        yield from in_halves(call.arguments, partial(_arguments, index))
    yield _delta({}, finish=turn.finish or ("tool_calls" if turn.calls else "stop"))
    yield _chunk(
        choices=[],
        usage={
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        },
    )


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
    path_ending="/chat/completions",
    read=read,
    pieces=pieces,
    stream=stream,
    error=error,
    overflow=(
        "This model's maximum context length is {window} tokens. "
        "However, your messages resulted in {tokens} tokens."
    ),
    terminator=b"data: [DONE]\n\n",
)
