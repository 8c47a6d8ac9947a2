"""Google's Gemini API."""

from collections.abc import Sequence
from urllib.parse import quote

from treadle.core.content import Image, Opaque, Part, Text, Thinking, ToolCall, Usage
from treadle.core.errors import ModelError
from treadle.core.grant import Think
from treadle.models.apis.base import (
    THINKING_BUDGETS,
    UNSIGNED,
    CallResult,
    Inputs,
    Show,
    Stop,
    StreamParser,
    WireApi,
    base64_of,
    count,
)
from treadle.models.codec import Json, encode, json_object, present
from treadle.models.model_info import LOW_TO_HIGH
from treadle.models.request import ModelRequest

SIGNATURE = "thoughtSignature"
# Every other reason names a filter.
STOPS: dict[str, Stop] = {"STOP": "end", "MAX_TOKENS": "length", "CONTINUATION": "length"}
# The model botched a call. Such a reply counts as empty, so it is paid for and asked for again.
BOTCHED = ("MALFORMED_FUNCTION_CALL", "TOO_MANY_TOOL_CALLS", "UNEXPECTED_TOOL_CALL")
FAILURES = ("MALFORMED_RESPONSE", "OTHER")


class GeminiParser(StreamParser):
    def __init__(self, show: Show) -> None:
        super().__init__(show)
        self._parts: list[Json] = []

    def take(self, event: Json) -> None:
        if usage := event.get("usageMetadata"):
            written = count(usage, "candidatesTokenCount") + count(usage, "thoughtsTokenCount")
            cached = count(usage, "cachedContentTokenCount")
            self.usage = Usage(count(usage, "promptTokenCount"), cached, written)
        if blocked := (event.get("promptFeedback") or {}).get("blockReason"):
            raise ModelError("refused", f"the prompt was blocked: {blocked}")
        for candidate in (event.get("candidates") or [])[:1]:
            for part in (candidate.get("content") or {}).get("parts") or []:
                self._add(part)
            if (reason := candidate.get("finishReason")) in FAILURES:
                raise ModelError("transient", f"the reply broke off: {reason}")
            if reason in BOTCHED:
                self.stop, self._parts = "end", []
            elif reason and reason != "FINISH_REASON_UNSPECIFIED":
                self.stop = STOPS.get(reason, "refusal")
                self.refusal = candidate.get("finishMessage") or ""

    def parts(self) -> list[Part]:
        return [_part(part) for part in self._parts]

    def _add(self, part: Json) -> None:
        """Adds a part, and joins pieces of text. A signature ends its part, so no two share one."""
        if "text" not in part:
            self._parts.append(part)
            return
        self.show("thinking" if part.get("thought") else "text", part["text"])
        last = self._parts[-1] if self._parts else {}
        same_kind = "text" in last and bool(last.get("thought")) == bool(part.get("thought"))
        if same_kind and SIGNATURE not in last and SIGNATURE not in part:
            last["text"] += part["text"]
        elif part["text"] or SIGNATURE in part:
            self._parts.append(part)


def _part(part: Json) -> Part:
    native = present(**{SIGNATURE: part.get(SIGNATURE)})
    if call := part.get("functionCall"):
        arguments = encode(call.get("args") or {}).decode()
        native |= present(has_id=bool(call.get("id")) or None)
        return ToolCall(call["name"], arguments, "", call.get("id") or "", native or None)
    if "text" in part:
        return (Thinking if part.get("thought") else Text)(part["text"], native or None)
    return Opaque(part)


class GeminiApi(WireApi):
    parser = GeminiParser
    history_field = "contents"
    key_header = "x-goog-api-key"

    def path(self, base: str) -> str:
        model = quote(self.model.removeprefix("models/"), safe="")
        return f"{base or '/v1beta'}/models/{model}:streamGenerateContent?alt=sse"

    def options(self, request: ModelRequest) -> Json:
        tools = [
            {"name": each.name, "description": each.description}
            | {"parametersJsonSchema": each.parameters}
            for each in request.tools
        ]
        forbidden = {"functionCallingConfig": {"mode": "NONE"}}
        thinking = request.think and self._thinking(request.think)
        generation = present(maxOutputTokens=request.max_output, thinkingConfig=thinking)
        return present(
            systemInstruction={"parts": [{"text": request.system}]} if request.system else None,
            tools=[{"functionDeclarations": tools}] if tools else None,
            serviceTier=request.tier,
            toolConfig=forbidden if tools and not request.use_tools else None,
        ) | {"generationConfig": generation}

    def reply(self, parts: Sequence[Part]) -> list[Json]:
        written = list(filter(None, map(_reply_part, parts)))
        # Of parallel calls, only the first is signed.
        first = next((part for part in written if "functionCall" in part), None)
        # Models before Gemini 3, which are those that take a budget, check no signature.
        if first and self.family.thinks != "budget":
            first.setdefault(SIGNATURE, UNSIGNED)
        return [{"role": "model", "parts": written}]

    def is_signed(self, thinking: Thinking) -> bool:
        return SIGNATURE in (thinking.native or {})

    def inputs(self, inputs: Inputs, last: bool) -> list[Json]:
        # The turn that answers the calls holds their responses and nothing else.
        responses = [_response(outcome) for outcome in inputs.outcomes]
        said = [_input(piece) for piece in inputs.said_with_tool_images()]
        return [{"role": "user", "parts": parts} for parts in (responses, said) if parts]

    def _thinking(self, asked: Think) -> Json:
        config: Json = {"includeThoughts": asked != "off"}
        if self.family.thinks == "budget":
            return config | {"thinkingBudget": THINKING_BUDGETS[self.level(asked) or asked]}
        return config | {"thinkingLevel": (self.level(asked, LOW_TO_HIGH) or asked).upper()}


def _reply_part(part: Part) -> Json | None:
    signed = present(**{SIGNATURE: (part.native or {}).get(SIGNATURE)})
    match part:
        case Text() if part.text or signed:
            return {"text": part.text} | signed
        case Thinking() if signed:
            return {"text": part.text, "thought": True} | signed
        case ToolCall():
            return {"functionCall": _named(part) | {"args": json_object(part.arguments)}} | signed
        case Opaque():
            return part.native
    return None


def _named(call: ToolCall) -> Json:
    """Names a call. It has an id only if it came with one, as Vertex knows no such field."""
    return present(id=(call.native or {}).get("has_id") and call.wire_id, name=call.name)


def _response(outcome: CallResult) -> Json:
    response = {"error" if outcome.is_error else "output": outcome.text}
    return {"functionResponse": _named(outcome.call) | {"response": response}}


def _input(piece: str | Image) -> Json:
    if isinstance(piece, str):
        return {"text": piece}
    return {"inlineData": {"mimeType": piece.media_type, "data": base64_of(piece)}}
