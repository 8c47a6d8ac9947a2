"""What the server needs from a wire API."""

import base64
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from treadle.testing.blocks import Json as Json
from treadle.testing.blocks import Piece
from treadle.testing.request import HistoryWording, Message, Request
from treadle.testing.turns import TokenCounts, Turn

MODEL = "scripted"


class CutPoint:
    """A point in a stream where a part is half sent. A cut stream ends at the last one."""


Event = Json | CutPoint


class ParsedPrompt(NamedTuple):
    system: str
    tools: list[str]
    messages: list[Message]


@dataclass(frozen=True)
class Envelope:
    """What a provider adds to a turn."""

    id: str
    usage: TokenCounts
    signature: str = ""
    request: Request | None = None

    @property
    def vendor(self) -> str:
        return self.request.traits.vendor if self.request else ""

    @property
    def dropped(self) -> dict[str, str]:
        return self.request.outcome.dropped if self.request else {}

    def call_id(self, index: int) -> str:
        if self.vendor == "mistral":
            return f"{self.id[:7]}{index:02x}"
        return f"call_{self.id}_{index}"


@dataclass(frozen=True)
class Api:
    name: str
    path_endings: tuple[str, ...]
    read: Callable[[Json], ParsedPrompt]
    pieces: Callable[[Json], Iterable[Piece]]
    check: Callable[[Request], None]
    # What the client sees of a turn, from a model that thinks by default.
    shown: Callable[[Request, Turn], Turn]
    stream: Callable[[Turn, Envelope], Iterable[Event]]
    error: Callable[[int, str, str | None], Json]
    overflow: str
    history_wording: HistoryWording
    max_bytes: int
    too_large: tuple[int, str] = (413, "Request exceeds the maximum size")
    # A signature also covers the text of its reasoning, which must come back unchanged.
    signs_text: bool = False
    names_events: bool = False
    terminator: bytes = b""


def in_halves(text: str, event: Callable[[str], Json]) -> Iterator[Event]:
    """Stream a text as two events, so that a client has to join them."""
    if text:
        middle = len(text) // 2
        yield event(text[:middle])
        yield CutPoint()
        yield event(text[middle:])


def parts_of(content: str | list[Json] | None) -> list[Json]:
    """Content as a list of parts, for the APIs that also allow a bare string."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content or []


def text_of(parts: Iterable[Json]) -> str:
    return "\n".join(part["text"] for part in parts if "text" in part)


def image_of(data: str) -> bytes:
    """The bytes of an image, from base64 or a data URL."""
    return base64.b64decode(data.rpartition(",")[2], validate=True)
