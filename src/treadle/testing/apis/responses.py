"""OpenAI Responses."""

from collections.abc import Generator, Iterator
from itertools import count, groupby

from treadle.testing.apis import chat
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
from treadle.testing.request import Message
from treadle.testing.turns import Call, Turn, Usage

# Streams one output item, and returns it in its finished form.
ItemStream = Generator[Event, None, Json]


def read(body: Json) -> Prompt:
    system = list(parts_of(body.get("instructions")))
    messages = []
    for from_model, run in groupby(_items(body), _from_model):
        if from_model:
            messages.append(_reply(list(run)))
            continue
        for item in run:
            if item.get("role") in ("system", "developer"):
                system += parts_of(item["content"])
            else:
                messages.append(_input(item))
    return Prompt(text_of(system), [tool["name"] for tool in body.get("tools", [])], messages)


def _items(body: Json) -> list[Json]:
    items = body["input"]
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


def _from_model(item: Json) -> bool:
    return item.get("role") == "assistant" or item.get("type") in ("reasoning", "function_call")


def _reply(items: list[Json]) -> Message:
    parts = [part for item in items if "role" in item for part in parts_of(item["content"])]
    calls = tuple(
        Call(item["name"], item["arguments"], item["call_id"])
        for item in items
        if item.get("type") == "function_call"
    )
    return Message("assistant", text_of(parts), calls)


def _input(item: Json) -> Message:
    is_result = item.get("type") == "function_call_output"
    parts = parts_of(item["output" if is_result else "content"])
    return Message(
        "tool" if is_result else "user",
        text_of(parts),
        images=tuple(image_of(part["image_url"]) for part in parts if "image_url" in part),
        call_id=item.get("call_id", ""),
    )


def pieces(body: Json) -> Iterator[Piece]:
    yield from listed("tools", "tools", body.get("tools", []))
    yield from listed("instructions", "system", parts_of(body.get("instructions")))
    for index, item in enumerate(_items(body)):
        path = f"input.{index}"
        if "role" in item:
            yield from listed(f"{path}.content", item["role"], parts_of(item["content"]))
        else:
            role = "assistant" if _from_model(item) else "tool"
            yield Piece(path, role, item, item.get("encrypted_content"))


def stream(turn: Turn, usage: Usage) -> Iterator[Event]:
    numbers = count()
    for event in _events(turn, usage):
        yield {**event, "sequence_number": next(numbers)} if isinstance(event, dict) else event


def _events(turn: Turn, usage: Usage) -> Iterator[Event]:
    yield _response("created", status="in_progress", output=[])
    output: list[Json] = []
    if turn.reasoning:
        output.append((yield from _reasoning(len(output), turn.reasoning)))
    if turn.text:
        output.append((yield from _text(len(output), turn.text)))
    for call in turn.calls:
        output.append((yield from _call(len(output), call)))
    tokens = {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
    if turn.finish in (None, "stop"):
        yield _response("completed", status="completed", output=output, usage=tokens)
    else:
        why = {"reason": "max_output_tokens" if turn.finish == "length" else turn.finish}
        yield _response(
            "incomplete", status="incomplete", output=output, usage=tokens, incomplete_details=why
        )


def _reasoning(index: int, text: str) -> ItemStream:
    item: Json = {"type": "reasoning", "id": f"rs_{index}", "summary": []}
    at = {"output_index": index, "item_id": item["id"], "summary_index": 0}
    part = {"type": "summary_text", "text": text}
    yield _event("output_item.added", output_index=index, item=item)
    yield _event("reasoning_summary_part.added", part={**part, "text": ""}, **at)
    yield from in_halves(text, lambda it: _event("reasoning_summary_text.delta", delta=it, **at))
    yield _event("reasoning_summary_text.done", text=text, **at)
    yield _event("reasoning_summary_part.done", part=part, **at)
    return (yield from _done(index, item, summary=[part], encrypted_content=SIGNATURE))


def _text(index: int, text: str) -> ItemStream:
    item: Json = {"type": "message", "id": f"msg_{index}", "role": "assistant", "content": []}
    at = {"output_index": index, "item_id": item["id"], "content_index": 0}
    part = {"type": "output_text", "text": text, "annotations": []}
    yield _event("output_item.added", output_index=index, item={**item, "status": "in_progress"})
    yield _event("content_part.added", part={**part, "text": ""}, **at)
    yield from in_halves(text, lambda it: _event("output_text.delta", delta=it, logprobs=[], **at))
    yield _event("output_text.done", text=text, logprobs=[], **at)
    yield _event("content_part.done", part=part, **at)
    return (yield from _done(index, item, content=[part], status="completed"))


def _call(index: int, call: Call) -> ItemStream:
    item = {"type": "function_call", "id": f"fc_{call.id}", "call_id": call.id, "name": call.name}
    at = {"output_index": index, "item_id": item["id"]}
    yield _event("output_item.added", output_index=index, item={**item, "arguments": ""})
    yield from in_halves(
        call.arguments, lambda it: _event("function_call_arguments.delta", delta=it, **at)
    )
    yield _event("function_call_arguments.done", name=call.name, arguments=call.arguments, **at)
    return (yield from _done(index, item, arguments=call.arguments, status="completed"))


def _done(index: int, item: Json, **fields: object) -> ItemStream:
    finished = {**item, **fields}
    yield _event("output_item.done", output_index=index, item=finished)
    return finished


def _response(kind: str, **fields: object) -> Json:
    response = {
        "id": "resp_scripted",
        "object": "response",
        "created_at": 0,
        "model": MODEL,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        **fields,
    }
    return _event(kind, response=response)


def _event(kind: str, **fields: object) -> Json:
    return {"type": f"response.{kind}", **fields}


API = Api(
    name="responses",
    path_ending="/responses",
    read=read,
    pieces=pieces,
    stream=stream,
    error=chat.error,
    overflow="Your input exceeds the context window of this model.",
    names_events=True,
)
