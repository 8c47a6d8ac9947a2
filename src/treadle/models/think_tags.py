"""Reasoning that a server leaves at the start of the text, between `<think>` and `</think>`."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec.structs import replace

from treadle.core.content import Part, Text, Thinking

OPEN, CLOSE = "<think>", "</think>"

Piece = tuple[Literal["text", "thinking"], str]


class Splitter:
    """Tells reasoning from text as it streams. It holds back what may be part of a tag."""

    def __init__(self) -> None:
        self._stage: Literal["before", "inside", "after", "past"] = "before"
        self._held = ""

    def feed(self, text: str) -> Iterator[Piece]:
        text, self._held = self._held + text, ""
        if self._stage == "before":
            start = text.lstrip()
            if start.startswith(OPEN):
                self._stage, text = "inside", start.removeprefix(OPEN)
            elif OPEN.startswith(start):
                self._held = text
            else:
                self._stage = "past"
        if self._stage == "inside":
            thought, closed, text = text.partition(CLOSE)
            if closed:
                self._stage = "after"
            elif (at := thought.rfind("<")) >= 0 and CLOSE.startswith(thought[at:]):
                thought, self._held = thought[:at], thought[at:]
            yield "thinking", thought
        if self._stage == "after" and (text := text.lstrip()):
            self._stage = "past"
        if self._stage == "past":
            yield "text", text

    def close(self) -> Piece:
        return "thinking" if self._stage == "inside" else "text", self._held


def split(parts: Sequence[Part]) -> Sequence[Part]:
    """The parts with the tagged reasoning in a part of its own."""
    for at, part in enumerate(parts):
        if isinstance(part, Text):
            space, opened, rest = part.text.partition(OPEN)
            if not opened or space.strip():
                break
            thought, closed, rest = rest.partition(CLOSE)
            text = rest.lstrip()
            tags = [space + opened, closed + rest.removesuffix(text)]
            said = [replace(part, text=text)] if text or part.native else []
            return [*parts[:at], Thinking(thought, {"tags": tags}), *said, *parts[at + 1 :]]
    return parts


def rejoined(parts: Sequence[Part]) -> list[Part]:
    """Undoes `split`, so that a model is sent back the very text that it wrote."""
    for at, part in enumerate(parts):
        match part:
            case Thinking(thought, {"tags": [opening, closing]}):
                rest = list(parts[at + 1 :])
                said = rest.pop(0) if rest and isinstance(rest[0], Text) else Text("")
                assert isinstance(said, Text)
                whole = replace(said, text=opening + thought + closing + said.text)
                return [*parts[:at], whole, *rest]
    return list(parts)
