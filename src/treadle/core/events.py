"""The events of a session's log. Stored logs hold them, so a field is never removed or renamed."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from treadle.core.content import Image, Part, Text, ToolCall, ToolSpec, Usage, Value
from treadle.core.grant import Action, RunSettings

Ending = Literal["completed", "failed", "stopped"]
Pause = Literal["waiting", "limit", "queued"]
Status = Ending | Pause | Literal["running", "interrupted"]


class Event(Struct, frozen=True, tag_field="type"):
    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class RunStarted(Event, frozen=True, tag="run_started"):
    settings: RunSettings
    # After a provider's failure the work goes on in a new run, with the old one's counts.
    continues: bool = False


class SettingsChanged(Event, frozen=True, tag="settings_changed"):
    settings: RunSettings
    reason: str = ""


class ContextStarted(Event, frozen=True, tag="context_started"):
    """What each request begins with, until a compaction, a new tool or a change of model."""

    model: str
    system: str = ""
    tools: tuple[ToolSpec, ...] = ()
    # A fork keeps it, and so reaches the cache that its origin filled.
    cache_key: str = ""
    # The sections of the system prompt: the digest of each, with its first words.
    sections: dict[str, str] = {}


class PromptChanged(Event, frozen=True, tag="prompt_changed"):
    """A notice joins the history, in place of a change to the system prompt."""

    text: str
    # All those that hold from here on.
    sections: dict[str, str]


class Message(Event, frozen=True, tag="message"):
    text: str
    images: tuple[Image, ...] = ()
    source: Literal["user", "runtime"] = "user"
    # A message that only informs waits in the history until something else needs a reply.
    needs_reply: bool = True
    # The `/name …` that the user typed, if `text` is what that stands for.
    typed: str | msgspec.UnsetType = msgspec.UNSET

    @property
    def shown(self) -> str:
        return self.typed or self.text


class Reply(Event, frozen=True, tag="reply"):
    """One whole reply of the model: a step."""

    model: str
    parts: tuple[Part, ...]
    usage: Usage = Usage()
    # "length" is the token limit; "pause" asks to be called again with nothing added.
    stop: Literal["end", "length", "refusal", "pause"] = "end"
    # Our spelling of each call that the model wrote in another. `parts` go back to it unchanged.
    canonical: tuple[ToolCall, ...] | msgspec.UnsetType = msgspec.UNSET

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def calls(self) -> list[ToolCall]:
        """Its calls in our spelling, as they are judged, run and shown."""
        calls = [part for part in self.parts if isinstance(part, ToolCall)]
        if self.canonical is msgspec.UNSET:
            return calls
        respelled = {call.id: call for call in self.canonical}
        return [respelled.get(call.id, call) for call in calls]


class Intent(Event, frozen=True, tag="intent"):
    """An effect is about to begin. With no result after this, it may have happened."""

    call: str
    action: Action
    # The home whose disk knows whether the effect began.
    home: str
    # Random. It names what the call starts, such as a keeper's folder.
    key: str


class ToolResult(Event, frozen=True, tag="tool_result"):
    call: str
    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()
    # For people; the model is not sent it.
    diff: str = ""
    # The resolved paths whose content the model now knows, with their hashes.
    seen: dict[str, str] = {}


class InnerCall(Event, frozen=True, tag="inner_call"):
    """The code that an open call runs makes a call of its own. Its result is a sub-answer."""

    outer: str
    key: str
    call: ToolCall


class SubAnswer(Event, frozen=True, tag="sub_answer"):
    """What the code that an open call runs was told. It never joins the history."""

    outer: str
    # Names the request, by its arguments and how often the code has made it.
    key: str
    text: str
    is_error: bool = False
    # The call that paid for it, whose code died.
    taken_from: str | None = None


class SubAnswersKept(Event, frozen=True, tag="sub_answers_kept"):
    """The call's code died, so its sub-answers outlast its result, for a later call to take."""

    outer: str


class Concluded(Event, frozen=True, tag="concluded"):
    """A call gives the run's answer, so no further reply is needed."""

    text: str
    is_json: bool = False


class ImagesDropped(Event, frozen=True, tag="images_dropped"):
    """The provider does not take the history's images, so a remark stands in for them."""

    reason: str
    # This many of the newest stay.
    kept: int = 0


class ReasoningDropped(Event, frozen=True, tag="reasoning_dropped"):
    """The provider refused the history's signed reasoning, so it is not sent again."""

    reason: str


class Compacted(Event, frozen=True, tag="compacted"):
    """The history becomes its `pinned` turns, then `text`, then its turns from `start` on."""

    cause: Literal["full", "overflow", "asked"]
    # The summary and the runtime's own account, as the model reads them.
    text: str
    # The part of the text that a model wrote.
    summary: str
    # These three are indexes into the history as it stood.
    pinned: tuple[int, ...]
    start: int
    # The turns that are too long to keep whole, with the characters that each may keep.
    cuts: dict[int, int] = {}
    # Finished jobs that the state no longer holds.
    forgotten: tuple[str, ...] = ()
    # Estimates of the next request, without the compaction and with it.
    tokens_before: int = 0
    tokens_after: int = 0


class Question(Event, frozen=True, tag="question"):
    id: str
    kind: Literal["approval", "unknown-outcome", "ask", "limit"]
    text: str
    options: tuple[str, ...] = ()
    call: str | None = None
    action: Action | None = None
    # Which limit was reached: a field of `Limits`, or "wakeups".
    limit: str | None = None


class Answered(Event, frozen=True, tag="answered"):
    question: str
    answer: str


class JobStarted(Event, frozen=True, tag="job_started"):
    """A command or a child session goes on beside the conversation."""

    id: str
    kind: Literal["command", "agent"]
    label: str
    # A keeper's key, or a child's session and run. An ending names it.
    key: str
    call: str
    home: str = ""
    # A service does not hold the run open, and is stopped when the run ends.
    service: bool = False


class JobEnded(Event, frozen=True, tag="job_ended"):
    """A job has ended. It is committed with the text that tells the model, which so hears once."""

    id: str
    outcome: str


class Noted(Event, frozen=True, tag="noted"):
    """Sets a feature's `Note`. The state keeps each topic's latest value, and None forgets it."""

    topic: str
    value: Any = None
    # What front ends show, so that they need not know the feature.
    text: str = ""


class Parked(Event, frozen=True, tag="parked"):
    status: Pause


class Resumed(Event, frozen=True, tag="resumed"):
    """A runner drives the run again. The time since the event before does not count."""


class Closing(Event, frozen=True, tag="closing"):
    """The run ends early, once its open calls and jobs are settled."""

    status: Literal["failed", "stopped"]
    text: str = ""
    # True for a provider's failure, after which `resume` goes on.
    resumable: bool = False
    spare_jobs: bool = False


class RunEnded(Event, frozen=True, tag="run_ended"):
    status: Ending
    text: str = ""
    resumable: bool = False


class Forked(Event, frozen=True, tag="forked"):
    """The events before this one are a copy. Nothing that was open in them is inherited."""

    origin: str
    # The only notes that are kept. Any other may own or allow something that is the origin's.
    keeps: tuple[str, ...] = ()


class Rewound(Event, frozen=True, tag="rewound"):
    """The conversation is again as it was after event `to`. Ids of calls keep counting.

    The history becomes its first `kept` turns and then `turns`, so a fold never looks back.
    """

    to: int
    # How many runs this takes back or, with `redo`, brings back.
    runs: int
    redo: bool
    kept: int
    turns: tuple[Message | Reply | ToolResult, ...]
    # These are the state's fields of the same names.
    seen: dict[str, str]
    changed: dict[str, str | None]
    billed: int
    compacted: Compacted | None
    context: ContextStarted | None = None
    sections: dict[str, str] = {}


class Adopted(Event, frozen=True, tag="adopted"):
    """The conversation goes on from that of the session `origin`, in a new context.

    The history becomes its first `kept` turns and then `turns`. They were paid for in `origin`.
    """

    origin: str
    kept: int
    turns: tuple[Message | Reply | ToolResult, ...]
    # These are the state's fields of the same names.
    seen: dict[str, str] = {}
    changed: dict[str, str | None] = {}
    billed: int = 0
    compacted: Compacted | None = None
    sections: dict[str, str] = {}
    call_count: int = 0


class Foreign(Event, frozen=True, tag="foreign"):
    """An event of a type that this version does not know. It is kept, and changes no state."""

    fields: dict[str, Any]

    @property
    def type(self) -> str:
        return str(self.fields.get("type"))


class Record(Value, frozen=True):
    """An event with its session, number and time. `seq` is None for what is only shown live."""

    session: str
    seq: int | None
    at: float
    event: Event

    @property
    def type(self) -> str:
        return self.event.type

    def to_dict(self) -> dict[str, Any]:
        """The record as one flat object, as `--json` prints it."""
        event = self.event
        fields = event.fields if isinstance(event, Foreign) else msgspec.to_builtins(event)
        position = {"session": self.session, "seq": self.seq, "at": self.at}
        return {"type": self.type, **position, **fields}


Turn = Message | Reply | ToolResult
"""An entry of the history that the model is sent."""

Stored = (
    Turn
    | RunStarted
    | SettingsChanged
    | ContextStarted
    | PromptChanged
    | Intent
    | InnerCall
    | SubAnswer
    | SubAnswersKept
    | Concluded
    | ImagesDropped
    | ReasoningDropped
    | Compacted
    | Question
    | Answered
    | JobStarted
    | JobEnded
    | Noted
    | Parked
    | Resumed
    | Closing
    | RunEnded
    | Forked
    | Rewound
    | Adopted
)

_decoder: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Stored)
_KNOWN_TYPES = frozenset(kind.__struct_config__.tag for kind in Stored.__args__)


def encode_event(event: Event) -> bytes:
    return msgspec.json.encode(event.fields if isinstance(event, Foreign) else event)


def decode_event(body: bytes) -> Event:
    """Decodes a stored event. Raises `msgspec.DecodeError` unless it is well formed."""
    try:
        return _decoder.decode(body)
    except msgspec.ValidationError:
        fields = msgspec.json.decode(body, type=dict[str, Any])
        if not isinstance(fields.get("type"), str) or fields["type"] in _KNOWN_TYPES:
            raise
        return Foreign(fields)
