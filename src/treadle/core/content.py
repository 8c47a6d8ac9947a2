"""What a conversation is made of, in no provider's format."""

from typing import Any

from msgspec import Struct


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


class Image(Value, frozen=True):
    media_type: str
    data: bytes


class ToolSpec(Value, frozen=True):
    """A tool as the model is told of it. `parameters` is a JSON Schema object."""

    name: str
    description: str
    parameters: dict[str, Any]


class Usage(Value, frozen=True):
    """Input includes tokens read from and written to the cache; output includes reasoning."""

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
