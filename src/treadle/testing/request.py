"""A request as a test sees it, whichever API carried it, and the rules that a history obeys."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec

from treadle.testing.blocks import PromptBlock
from treadle.testing.traits import Traits, traits_of
from treadle.testing.turns import Call, TokenCounts


class Refusal(Exception):
    """Why a request is refused. `said` is the provider's wording, where the reason is ours."""

    def __init__(
        self, reason: str, code: str | None = None, *, status: int = 400, said: str = ""
    ) -> None:
        super().__init__(reason)
        self.code, self.status, self.said = code, status, said or reason


class HistoryWording(NamedTuple):
    """A provider's words for a call with no result, a result with no call, and a repeated id."""

    unanswered: str = ""
    stray: str = ""
    repeated: str = ""


@dataclass(frozen=True)
class Message:
    """One message of a history. Each tool result is a message, with the `call_id` it answers."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: tuple[Call, ...] = ()
    images: tuple[bytes, ...] = ()
    call_id: str = ""


@dataclass
class RequestOutcome:
    """What became of a request: why it was refused, or else the tokens that were reported."""

    refusal: str | None = None
    usage: TokenCounts | None = None
    # The reasoning that was ignored, by its path, as signed for another "model" or "prefix".
    dropped: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Request:
    """One request that the scripted model received."""

    api: str
    path: str
    headers: Mapping[str, str] = field(repr=False)
    body: dict[str, Any] = field(repr=False)
    system: str = field(repr=False)
    tools: list[str]
    messages: list[Message]
    blocks: Sequence[PromptBlock] = field(default=(), repr=False)
    outcome: RequestOutcome = field(default_factory=RequestOutcome, compare=False)

    def extends(self, earlier: "Request") -> bool:
        """Whether this begins with the tools, system prompt and messages of `earlier`."""
        return self.difference(earlier) is None

    def difference(self, earlier: "Request") -> str | None:
        """The path in `earlier` of the first block that this changes or lacks, if any."""
        for index, block in enumerate(earlier.blocks):
            if index == len(self.blocks) or self.blocks[index].digest != block.digest:
                return block.path
        return None

    @property
    def model(self) -> str:
        """The name of the model, which Google's addresses hold in place of the body."""
        in_path = re.search("/models/(.+):", self.path)
        return in_path[1] if in_path else str(self.body.get("model", ""))

    @property
    def traits(self) -> Traits:
        return traits_of(self.model)

    @property
    def calls(self) -> Iterator[Call]:
        """Every tool call in the history, oldest first."""
        return (call for message in self.messages for call in message.calls)

    @property
    def step(self) -> int:
        """How many replies the history holds, which is this request's position in a script."""
        return sum(message.role == "assistant" for message in self.messages)

    @property
    def text(self) -> str:
        """The system prompt and every message's text, joined by newlines."""
        return "\n".join([self.system, *(message.text for message in self.messages)])

    @property
    def first(self) -> str:
        """The text of the first user message."""
        return next((message.text for message in self.messages if message.role == "user"), "")

    @property
    def last(self) -> str:
        """The text of the last message."""
        return self.messages[-1].text

    @property
    def tool_results(self) -> list[str]:
        """The text of every tool result, oldest first."""
        return [message.text for message in self.messages if message.role == "tool"]


def check_history(messages: Sequence[Message], wording: HistoryWording) -> None:
    """Refuse a history unless each call is well formed and has one result, right after it."""
    if not messages:
        raise Refusal("the request has no messages")
    seen: set[str] = set()
    unanswered: list[str] = []
    for message in messages:
        if message.role == "tool":
            if message.call_id not in unanswered:
                reason = f"the result for {message.call_id!r} answers no open tool call"
                raise Refusal(reason, said=wording.stray.format(id=message.call_id))
            unanswered.remove(message.call_id)
        elif unanswered:
            break
        for call in message.calls:
            if call.id in seen:
                raise Refusal(f"two tool calls have the id {call.id!r}", said=wording.repeated)
            if json_object(call.arguments) is None:
                raise Refusal(f"the arguments of {call.id!r} are not a JSON object")
            seen.add(call.id)
            unanswered.append(call.id)
    if unanswered:
        reason = f"the tool call {unanswered[0]!r} is not followed by its result"
        raise Refusal(reason, said=wording.unanswered.format(id=unanswered[0]))


def json_object(text: str | bytes) -> dict[str, Any] | None:
    """The object that the text holds, if it is strict JSON in strict UTF-8."""
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError):
        return None
