"""OpenAI's Responses API, used without state on the server."""

from collections.abc import Sequence

from msgspec.structs import asdict

from treadle.core.content import Image, Opaque, Part, Text, Thinking, ToolCall, Usage
from treadle.models.apis.base import (
    MAX_CACHE_KEY_CHARS,
    OPENAI_TIERS,
    CallResult,
    Inputs,
    Show,
    StreamParser,
    WireApi,
    count,
    data_url,
)
from treadle.models.codec import Json, present
from treadle.models.errors import stream_error
from treadle.models.profiles import effort
from treadle.models.request import ModelRequest

# The API refuses a smaller output limit.
MIN_OUTPUT_TOKENS = 16


class ResponsesParser(StreamParser):
    """Builds the reply from the items as each is when done. Deltas are only shown."""

    def __init__(self, show: Show) -> None:
        super().__init__(show)
        self._items: list[Json] = []

    def take(self, event: Json) -> None:
        match event.get("type", "").removeprefix("response."):
            case "output_text.delta" | "refusal.delta":
                self.show("text", event["delta"])
            case "reasoning_text.delta" | "reasoning_summary_text.delta":
                self.show("thinking", event["delta"])
            case "reasoning_summary_part.added" if event.get("summary_index"):
                self.show("thinking", "\n\n")
            case "output_item.done":
                self._items.append(event["item"])
            case "failed":
                raise stream_error(event["response"].get("error") or "the response failed")
            case "completed" | "incomplete" as ending:
                self._end(event["response"], ending)

    def parts(self) -> list[Part]:
        return [_part(item) for item in self._items]

    def _end(self, response: Json, ending: str) -> None:
        self.done = True
        self.stop = self.stop or "end"
        # An item that the token limit cut short may be listed here alone.
        output = response.get("output") or []
        self._items += output[len(self._items) :]
        # Azure may give a reasoning item its encrypted content only here.
        for item, final in zip(self._items, output, strict=False):
            if item.get("id") == final.get("id") and not item.get("encrypted_content"):
                item |= present(encrypted_content=final.get("encrypted_content"))
        contents = [each for item in self._items for each in item.get("content") or []]
        reason = (response.get("incomplete_details") or {}).get("reason")
        if reason == "content_filter" or any("refusal" in each for each in contents):
            self.stop = "refusal"
            self.refusal = "".join(each.get("refusal") or "" for each in contents)
        elif "incomplete" in (ending, response.get("status")):
            self.stop = "length"
        usage = response.get("usage") or {}
        details = usage.get("input_tokens_details")
        self.usage = Usage(
            input_tokens=count(usage, "input_tokens"),
            cached_tokens=count(details, "cached_tokens"),
            cache_write_tokens=count(details, "cache_write_tokens"),
            output_tokens=count(usage, "output_tokens"),
        )


def _part(item: Json) -> Part:
    match item["type"]:
        case "message":
            text = "".join(each.get("text") or each.get("refusal", "") for each in item["content"])
            return Text(text, present(id=item.get("id"), phase=item.get("phase")))
        case "reasoning":
            pieces = item.get("summary") or item.get("content") or []
            native = present(**item | {"status": None}) | {"summary": item.get("summary") or []}
            return Thinking("\n\n".join(piece["text"] for piece in pieces), native)
        case "function_call":
            arguments, call_id = item.get("arguments") or "", item.get("call_id") or ""
            return ToolCall(item["name"], arguments, "", call_id, present(id=item.get("id")))
    return Opaque(item)


class ResponsesApi(WireApi):
    parser = ResponsesParser
    history_field = "input"

    def path(self, base: str) -> str:
        return f"{base}/responses"

    def options(self, request: ModelRequest) -> Json:
        # Strict is the default here, and it forbids optional arguments.
        tools = [{"type": "function", **asdict(tool), "strict": False} for tool in request.tools]
        level = self.level(request.think)
        summary = None if level == "off" else "auto"
        return present(
            model=self.model,
            stream=True,
            store=False,
            instructions=request.system,
            tools=tools,
            include=None if self.family.thinks == "never" else ["reasoning.encrypted_content"],
            reasoning=level and present(effort=effort(level), summary=summary),
            service_tier=request.tier and OPENAI_TIERS[request.tier],
            prompt_cache_key=request.cache_key[:MAX_CACHE_KEY_CHARS],
            tool_choice="none" if tools and not request.use_tools else None,
            max_output_tokens=request.max_output and max(request.max_output, MIN_OUTPUT_TOKENS),
        )

    def reply(self, parts: Sequence[Part]) -> list[Json]:
        # An item's id ties it to the reasoning before it, so both go back or neither does.
        # With no reasoning in the reply, there is no telling that none was taken out.
        thoughts = [part for part in parts if isinstance(part, Thinking)]
        linked = bool(thoughts) and all(map(_replayable, thoughts))
        return [_item(part, linked) for part in parts if linked or not isinstance(part, Thinking)]

    def is_signed(self, thinking: Thinking) -> bool:
        return "encrypted_content" in (thinking.native or {})

    def inputs(self, inputs: Inputs, last: bool) -> list[Json]:
        items = [_output(outcome) for outcome in inputs.outcomes]
        if inputs.said:
            items.append({"role": "user", "content": [_input(piece) for piece in inputs.said]})
        return items


def _replayable(thinking: Thinking) -> bool:
    """Whether reasoning can be sent back. With nothing on the server, an id alone is of no use."""
    return bool((thinking.native or {}).keys() & {"encrypted_content", "content"})


def _item(part: Part, linked: bool) -> Json:
    native = part.native or {}
    id = native.get("id") if linked else None
    match part:
        case Text():
            content = [{"type": "output_text", "text": part.text, "annotations": []}]
            body = {"id": id, "status": "completed", "content": content}
            message = present(type="message", role="assistant", phase=native.get("phase"))
            return message | (body if id else {"content": part.text})
        case ToolCall():
            call = {"call_id": part.wire_id, "name": part.name, "arguments": part.arguments}
            return present(type="function_call", id=id) | call
    return native


def _output(outcome: CallResult) -> Json:
    pieces = [_input(outcome.text), *map(_input, outcome.images)]
    output = pieces if outcome.images else outcome.text
    return {"type": "function_call_output", "call_id": outcome.call.wire_id, "output": output}


def _input(piece: str | Image) -> Json:
    if isinstance(piece, str):
        return {"type": "input_text", "text": piece}
    return {"type": "input_image", "image_url": data_url(piece), "detail": "auto"}
