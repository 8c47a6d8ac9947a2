"""What the bridge needs from a chat service. An adapter's module exports `connect`."""

from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple, Protocol


class Update(NamedTuple):
    """A message in a private chat, or the press of a button."""

    # The same each time that the service delivers it.
    key: str
    sender: str
    # Empty for a picture or the like.
    text: str = ""
    pressed: str | None = None


class Button(NamedTuple):
    label: str
    data: str


class Part(NamedTuple):
    """One message, which is shown as it is written."""

    text: str
    buttons: tuple[Button, ...] = ()


class Throttled(Exception):
    """The service says how long to wait."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"told to wait {seconds:g} s")
        self.seconds = seconds


class Undeliverable(Exception):
    """The service refuses this message, and would refuse it again."""


Hear = Callable[[Update], Coroutine[Any, Any, None]]


class Service(Protocol):
    """Any exception but `Undeliverable` means that the call is worth making again."""

    # The length of a message, in UTF-16 units.
    max_units: int
    # The least time between two messages.
    pace_seconds: float

    async def listen(self, hear: Hear) -> None:
        """Runs until it fails. It acknowledges an update only once `hear` has returned."""

    async def send(self, peer: str, part: Part, key: str) -> None:
        """`key` is the same for each attempt at one message."""
