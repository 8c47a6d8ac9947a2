"""What can be posted to a session. Mailboxes store it, so a field is never removed or renamed."""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from treadle.core.content import Image, Value
from treadle.core.events import Event, Message, Noted
from treadle.core.grant import Mode, Rules, Think, Tier


class Posted(Struct, frozen=True, tag_field="type"):
    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class Say(Posted, frozen=True, tag="say"):
    """Text for the model. It waits for a safe point or, with `after`, until the work is done."""

    text: str
    images: tuple[Image, ...] = ()
    after: bool = False
    source: Literal["user", "runtime"] = "user"
    needs_reply: bool = True
    # What the text tells of. They enter the log in the same commit.
    notes: tuple[Noted, ...] = ()
    # As a message's.
    typed: str | UnsetType = UNSET

    @property
    def urgent(self) -> bool:
        """A call that only waits gives way to it."""
        return self.needs_reply and not self.after

    def message(self) -> Message:
        return Message(self.text, self.images, self.source, self.needs_reply, self.typed)

    def events(self) -> tuple[Event, ...]:
        return (*self.notes, self.message())


class Answer(Posted, frozen=True, tag="answer"):
    question: str
    answer: str


class Stop(Posted, frozen=True, tag="stop"):
    # The run that it is meant for. It does nothing to a later one.
    run: int
    spare_jobs: bool = False


class JobDone(Posted, frozen=True, tag="job_done"):
    """A job's ending, on its way to the model."""

    key: str
    outcome: str
    failed: bool = False
    # The end of a failed command's output, or the beginning of a child's answer.
    text: str = ""


class Compact(Posted, frozen=True, tag="compact"):
    """Asks for a compaction before the next request, in whichever run that comes."""

    focus: str = ""


class Change(Posted, frozen=True, tag="change"):
    """New settings for the run. None leaves one as it is. Making a change twice does no more."""

    model: str | None = None
    base_url: str | None = None
    think: Think | Literal["default"] | None = None
    tier: Tier | Literal["default"] | None = None
    # Naming a mode ends plan mode.
    mode: Mode | None = None
    plan: bool | None = None
    # What an ancestor's tightened mode leaves to this session.
    ceiling: Mode | None = None
    rules: Rules | None = None
    # Features' options. None removes one.
    options: dict[str, Any] = {}
    # Reads the config, instructions and skills again. This waits until nothing is in flight.
    reload: bool = False


Body = Say | Answer | Stop | JobDone | Compact | Change


class Mail(Value, frozen=True):
    id: int
    key: str
    at: float
    body: Body
