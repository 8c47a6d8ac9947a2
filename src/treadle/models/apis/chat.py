"""OpenAI's Chat Completions, and the many servers that nearly speak it."""

from collections.abc import Sequence

from msgspec import Struct

from treadle.core.content import Image, Part, Text, Thinking, ToolCall, Usage
from treadle.core.errors import ModelError
from treadle.models.apis.base import (
    MAX_CACHE_KEY_CHARS,
    OPENAI_TIERS,
    UNSIGNED,
    Inputs,
    Show,
    Stop,
    StreamParser,
    WireApi,
    count,
    data_url,
)
from treadle.models.codec import Json, encode, json_object, present
from treadle.models.errors import stream_error
from treadle.models.request import ModelRequest

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
STOPS: dict[str, Stop] = {"length": "length", "model_length": "length", "content_filter": "refusal"}
FAILURES = ("error", "network_error", "insufficient_system_resource")


class _Call(Struct):
    index: int | None
    id: str = ""
    name: str = ""
    arguments: list[str] = []
    native: Json | None = None

    @property
    def complete(self) -> bool:
        return json_object("".join(self.arguments)) is not None


class ChatParser(StreamParser):
    ends_with_mark = True

    def __init__(self, show: Show) -> None:
        super().__init__(show)
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._thinking_field = ""
        self._details: list[Json] = []
        self._calls: list[_Call] = []

    def take(self, event: Json) -> None:
        usage = event.get("usage") or (event.get("x_groq") or {}).get("usage")
        for choice in (event.get("choices") or [])[:1]:
            if choice.get("error"):
                raise stream_error(choice["error"])
            self._take_delta(choice.get("delta") or {})
            usage = usage or choice.get("usage")
            if (reason := choice.get("finish_reason")) in FAILURES:
                raise ModelError("transient", f"the reply broke off: {reason}")
            if reason:
                self.stop = "refusal" if self.refusal else STOPS.get(reason, "end")
        if usage:
            self.usage = _usage(usage)

    def whole(self) -> bool:
        if self.stop:
            return True
        # Some servers never give a reason, and a gateway marks the end of a stream that it lost.
        intact = all(call.complete or not call.arguments for call in self._calls)
        return self.done and intact and bool(self._text or self._calls)

    def parts(self) -> list[Part]:
        parts: list[Part] = []
        if self._thinking or self._details:
            native = present(field=self._thinking_field, details=self._details)
            parts.append(Thinking("".join(self._thinking), native))
        if self._text:
            parts.append(Text("".join(self._text)))
        for call in self._calls:
            parts.append(ToolCall(call.name, "".join(call.arguments), "", call.id, call.native))
        return parts

    def _take_delta(self, delta: Json) -> None:
        if field := next(filter(delta.get, REASONING_FIELDS), None):
            self._add_thinking(field, delta[field])
        for detail in delta.get("reasoning_details") or []:
            self._add_detail(detail)
        self.refusal += delta.get("refusal") or ""
        content = delta.get("content") or delta.get("refusal") or []
        pieces: list[Json] = [{"text": content}] if isinstance(content, str) else content
        for piece in pieces:
            for thought in piece.get("thinking") or []:
                self._add_thinking("content", thought.get("text", ""))
            if text := piece.get("text"):
                self._text.append(text)
                self.show("text", text)
        for piece in delta.get("tool_calls") or []:
            self._add_to_call(piece)

    def _add_thinking(self, field: str, text: str) -> None:
        self._thinking_field = field
        self._thinking.append(text)
        self.show("thinking", text)

    def _add_detail(self, detail: Json) -> None:
        """Joins the pieces in which OpenRouter streams a signed block. It wants it back in one."""
        last = self._details[-1] if self._details else {}
        continues = all(last.get(field) == detail.get(field) for field in ("type", "index"))
        if not (last and continues) or "data" in detail:
            self._details.append(detail)
            return
        for field, value in present(**detail).items():
            last[field] = (last.get(field) or "") + value if field in ("text", "summary") else value

    def _add_to_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        call = self._call_for(piece.get("index"), str(piece.get("id") or ""), function)
        call.name = call.name or function.get("name") or ""
        if arguments := function.get("arguments"):
            text = arguments if isinstance(arguments, str) else encode(arguments).decode()
            call.arguments.append(text)
        if piece.get("extra_content"):
            call.native = {"extra_content": piece["extra_content"]}

    def _call_for(self, index: int | None, id: str, function: Json) -> _Call:
        """The call that a piece belongs to. Either its index or its id may be missing."""
        for call in reversed(self._calls):
            same_index = index is None or call.index == index
            # A new id with no name starts nothing: some servers make one up for every piece.
            same_id = call.id == id or not (id and call.id)
            if same_index and (same_id or (index is not None and not function.get("name"))):
                if _starts_another(call, index, function):
                    break
                call.id = call.id or id
                return call
        self._calls.append(_Call(index, id))
        return self._calls[-1]


def _starts_another(call: _Call, index: int | None, function: Json) -> bool:
    """Whether a piece begins a further call, where neither index nor id tells the two apart."""
    if not (call.name and function.get("name")):
        return False
    if function["name"] != call.name:
        return index is None or call.complete
    return index is None and bool(function.get("arguments")) and call.complete


def _usage(usage: Json) -> Usage:
    details = usage.get("prompt_tokens_details")
    prompt = count(usage, "prompt_tokens")
    cost = usage.get("cost")
    return Usage(
        input_tokens=prompt,
        cached_tokens=count(details, "cached_tokens") or count(usage, "prompt_cache_hit_tokens"),
        cache_write_tokens=count(details, "cache_write_tokens"),
        # xAI counts reasoning in the total alone.
        output_tokens=max(count(usage, "completion_tokens"), count(usage, "total_tokens") - prompt),
        # With the user's own key behind it, OpenRouter's figure is only its fee.
        cost_usd=cost if isinstance(cost, int | float) and not usage.get("is_byok") else None,
    )


class ChatApi(WireApi):
    parser = ChatParser
    history_field = "messages"
    call_id = r"[A-Za-z0-9_.:-]{1,40}"

    def path(self, base: str) -> str:
        return f"{base}/chat/completions"

    def options(self, request: ModelRequest) -> Json:
        tools = [{"type": "function", "function": tool} for tool in request.tools]
        level = self.level(request.think, self.quirks.levels)
        key_field = self.quirks.cache_key_field
        return present(
            model=self.model,
            stream=True,
            stream_options={"include_usage": True} if self.quirks.accepts_stream_options else None,
            tools=tools,
            tool_choice="none" if tools and not request.use_tools else None,
            service_tier=request.tier and (OPENAI_TIERS | dict(self.quirks.tiers))[request.tier],
            **{self.quirks.max_output_field: request.max_output},
            **({key_field: request.cache_key[:MAX_CACHE_KEY_CHARS]} if key_field else {}),
            **(self.quirks.think(level) if level else {}),
        )

    def opening(self, system: str) -> list[Json]:
        return self._marked([{"role": "system", "content": system}], last=True) if system else []

    def reply(self, parts: Sequence[Part]) -> list[Json]:
        text = "".join(part.text for part in parts if isinstance(part, Text))
        message: Json = {"role": "assistant", "content": text or None}
        if calls := [_call(part) for part in parts if isinstance(part, ToolCall)]:
            message["tool_calls"] = calls
            if self.model.startswith("gemini-") and self.family.thinks != "budget":
                calls[0].setdefault("extra_content", {"google": {"thought_signature": UNSIGNED}})
        if self.quirks.requires_reasoning:
            message["reasoning_content"] = ""
        for part in parts:
            if isinstance(part, Thinking):
                message |= _reasoning(part, text)
        return [message]

    def is_signed(self, thinking: Thinking) -> bool:
        details = (thinking.native or {}).get("details", ())
        return any(detail.get("signature") or detail.get("data") for detail in details)

    def inputs(self, inputs: Inputs, last: bool) -> list[Json]:
        messages: list[Json] = [
            {"role": "tool", "tool_call_id": outcome.call.wire_id, "content": outcome.text}
            for outcome in inputs.outcomes
        ]
        if said := inputs.said_with_tool_images():
            if messages and self.quirks.requires_reply_to_tools:
                messages.append({"role": "assistant", "content": "I have the results."})
            messages.append({"role": "user", "content": _content(said)})
        return self._marked(messages, last)

    def _marked(self, messages: list[Json], last: bool) -> list[Json]:
        """Adds the cache mark, which needs a part. A message keeps that form afterwards."""
        if not self.model.startswith(self.quirks.marks_cache_for):
            return messages
        for message in messages:
            if isinstance(message["content"], str):
                message["content"] = [_part(message["content"])]
        if last:
            texts = [part for part in messages[-1]["content"] if part["type"] == "text"]
            texts[-1]["cache_control"] = {"type": "ephemeral"}
        return messages


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.wire_id, "type": "function", "function": function, **(call.native or {})}


def _reasoning(thinking: Thinking, text: str) -> Json:
    """Writes reasoning back into the field that it came in."""
    match thinking.native:
        case {"details": details}:
            return {"reasoning_details": details}
        case {"field": "content"}:
            thought = {"type": "thinking", "thinking": [_part(thinking.text)]}
            return {"content": [thought, _part(text)] if text else [thought]}
        case {"field": field}:
            return {field: thinking.text}
    return {}


def _content(said: list[str | Image]) -> str | list[Json]:
    """One plain string where that will do, as many chat templates take nothing else."""
    texts = [piece for piece in said if isinstance(piece, str)]
    return "\n\n".join(texts) if len(texts) == len(said) else [_part(piece) for piece in said]


def _part(piece: str | Image) -> Json:
    if isinstance(piece, str):
        return {"type": "text", "text": piece}
    return {"type": "image_url", "image_url": {"url": data_url(piece)}}
