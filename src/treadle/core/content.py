"""What a conversation is made of, in no provider's format."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from msgspec import Struct
from msgspec.structs import replace


class Value(Struct, frozen=True):
    """Immutable data that is stored as JSON."""


class Text(Value, frozen=True, tag="text"):
    text: str
    # Signatures, item ids and the like. Only the model that wrote a part is sent these again.
    native: dict[str, Any] | None = None


class Thinking(Value, frozen=True, tag="thinking"):
    text: str
    native: dict[str, Any] | None = None


class ToolCall(Value, frozen=True, tag="tool_call"):
    name: str
    # As the model wrote them, which need not be JSON.
    arguments: str
    # Ours, and unique in the session. Providers omit and reuse theirs, which is `wire_id`.
    id: str = ""
    wire_id: str = ""
    native: dict[str, Any] | None = None


class Opaque(Value, frozen=True, tag="opaque"):
    """A part that only its provider understands, such as the use of a server-side tool."""

    native: dict[str, Any]


Part = Text | Thinking | ToolCall | Opaque
# Gemini signs text and calls: in the first field on its own API, in the second on Chat Completions.
_SIGNATURE_FIELDS = ("thoughtSignature", "extra_content")


def is_bound(part: Part) -> bool:
    """Whether its provider may refuse it once anything before it has changed.

    Reasoning that came as a plain field is not, and Kimi and DeepSeek refuse a call without it.
    """
    if isinstance(part, Thinking):
        return (part.native or {}).keys() != {"field"}
    return isinstance(part, Opaque)


def unsigned(part: Text | ToolCall) -> Text | ToolCall:
    native = part.native or {}
    rest = {name: value for name, value in native.items() if name not in _SIGNATURE_FIELDS}
    return part if rest == native else replace(part, native=rest or None)


def narration(parts: Sequence[Part]) -> list[Thinking]:
    """What Claude tells the user between its calls. It comes as the thinking just before a call."""
    return [
        part
        for part, following in pairwise(parts)
        if isinstance(part, Thinking) and isinstance(following, ToolCall) and _is_claudes(part)
        if part.text.strip()
    ]


def _is_claudes(thinking: Thinking) -> bool:
    """Whether it is signed and readable, which only Claude's is, even through OpenRouter."""
    native = thinking.native or {}
    return any(each.get("signature") for each in (native, *native.get("details", ())))


class Image(Value, frozen=True):
    media_type: str
    data: bytes


class ToolSpec(Value, frozen=True):
    """A tool as the model is told of it. `parameters` is a JSON Schema object."""

    name: str
    description: str
    parameters: dict[str, Any]


class Usage(Value, frozen=True):
    """Tokens and their cost.

    Input includes tokens read from and written to the cache; output includes reasoning.
    """

    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    # None when the model's price is unknown.
    cost_usd: float | None = None
    cache_write_tokens: int = 0
    # True when some of it is our estimate, because the provider's count never arrived.
    estimated: bool = False

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def shown_cost(self) -> float | None:
        """The cost for a reader. Before any request it is nothing, whatever the price."""
        return self.cost_usd if self.tokens else self.cost_usd or 0.0
