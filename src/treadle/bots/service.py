"""What the bridge needs from a chat service. An adapter's module exports `connect`."""

from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple, Protocol


class ChatUpdate(NamedTuple):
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


Handler = Callable[[ChatUpdate], Coroutine[Any, Any, None]]


class Service(Protocol):
    """A chat service. Any exception but `Undeliverable` makes a call worth repeating."""

    # The length of a message, in UTF-16 units.
    max_units: int
    # The least time between two messages.
    pace_seconds: float

    async def listen(self, handle: Handler) -> None:
        """Passes updates on until it fails, and acknowledges each only once it is handled."""

    async def send(self, peer: str, part: Part, key: str) -> None:
        """Sends one message. `key` is the same for each attempt at it."""
