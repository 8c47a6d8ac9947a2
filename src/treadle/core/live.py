"""What is shown while it happens and never stored."""

import math
from typing import Literal

from treadle.core.events import Event


class Fragment(Event, frozen=True, tag="fragment"):
    """A piece of the reply that is streaming in."""

    kind: Literal["text", "thinking"]
    text: str


class Retrying(Event, frozen=True, tag="retrying"):
    """The request failed and will be sent again. The fragments so far are void."""

    attempt: int
    seconds: float
    reason: str

    def __str__(self) -> str:
        return f"{self.reason}; trying again in {math.ceil(self.seconds)} s"


class CallStarted(Event, frozen=True, tag="call_started"):
    call: str
    tool: str
    summary: str


class CallOutput(Event, frozen=True, tag="call_output"):
    call: str
    text: str


class Notice(Event, frozen=True, tag="notice"):
    """Something that the user should know and that does not stop the run."""

    text: str
