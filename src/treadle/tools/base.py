"""What a tool is.

A call goes: `parse`, `plan`, the grant's check, the intent's commit, `run`, the result's commit.
A runner that finds an intent with no result calls `recover`, or `abort` if the run is stopping.
Any of them raises `ToolError` to give the model an error that it can act on.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from treadle.core.content import Image, ToolSpec, Value
from treadle.core.errors import ToolError, UnknownOutcome
from treadle.core.events import Event, Intent
from treadle.core.grant import Action
from treadle.core.state import State
from treadle.jobs.client import JobClient
from treadle.tools.schema import accepted_by, parameters_of, signature

Args = TypeVar("Args")


class Context(Struct, frozen=True):
    """What one call may use."""

    session: str
    call: str
    # To read, never to change: a tool changes the state through `Outcome.events`.
    state: State
    cwd: Path
    # The environment for commands, without the providers' keys.
    env: Mapping[str, str]
    job_client: JobClient
    # Shows output to whoever watches, before the call has a result.
    show: Callable[[str], None]
    # Set while a message waits for the model. A call that only waits should then return.
    steered: asyncio.Event
    # Whether the content at a resolved path must not be shown. It may be called from a thread.
    hidden: Callable[[str], bool] = lambda path: False
    # Why it is closed as a credential file, if it is.
    why_closed: Callable[[str], str] = lambda path: ""
    # Whether reading it takes a question.
    guarded: Callable[[str], bool] = lambda path: False
    # The temporary folder of confined commands, while a sandbox applies.
    temp: Path | None = None
    # A text as the model would be shown it, with the known secrets masked.
    mask: Callable[[str], str] = str


class Outcome(Value, frozen=True):
    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()
    diff: str = ""
    seen: dict[str, str] = {}
    # Committed in one transaction with the result.
    events: tuple[Event, ...] = ()
    # So is this, which is given the store's transaction.
    also: Callable[[Any], object] | None = None


class Tool(ABC, Generic[Args]):
    name: str
    description: str
    arguments: type[Args]
    # It changes nothing: it needs no intent, and runs again after a crash.
    read_only = False
    # Cancelling a call loses nothing, because `recover` picks it up. A limit cuts only these off.
    recoverable = False
    # Running a call again repeats no effect, so that is how it is recovered.
    idempotent = False

    UNSURE = "The run was stopped during this call. It may or may not have taken effect."

    @property
    def suits_read_only(self) -> bool:
        """Whether `read-only` offers it. Each of its actions is still judged."""
        return self.read_only

    def granted_by(self, names: Collection[str] | None) -> bool:
        """Whether a grant that lists these tools includes it. None lists them all."""
        return names is None or self.name in names

    @property
    def takes_other_spellings(self) -> bool:
        """Whether `spellings.py` applies. It does not to a tool from outside, whatever its name."""
        return self._has_fields

    @property
    def _has_fields(self) -> bool:
        return isinstance(self.arguments, type) and issubclass(self.arguments, Struct)

    @property
    def concurrent(self) -> bool:
        """Whether it may run together with neighbouring calls that say the same."""
        return self.read_only

    @cached_property
    def spec(self) -> ToolSpec:
        arguments: type = self.arguments
        return ToolSpec(self.name, self.description, parameters_of(arguments))

    def parse(self, arguments: str) -> Args:
        try:
            return msgspec.json.decode(arguments.strip() or "{}", type=self.arguments, strict=False)
        except msgspec.ValidationError as error:
            said = f"Wrong arguments for {self.name}: {error}. Nothing ran."
            fields: type = self.arguments
            if self._has_fields:
                said += f" Its arguments are: {signature(accepted_by(fields)) or 'none'}."
            raise ToolError(said) from None
        except (msgspec.DecodeError, RecursionError) as error:
            raise ToolError(f"The arguments are not valid JSON: {error}. Nothing ran.") from None

    def summary(self, args: Args) -> str:
        """Returns what rules and people see of a call: by default, its first argument."""
        assert isinstance(args, Struct)
        return str(next(iter(msgspec.structs.astuple(args)), ""))

    async def plan(self, args: Args, context: Context) -> Action:
        """Says what the call would do, and does none of it."""
        return Action(self.name, self.summary(args), self.read_only)

    @abstractmethod
    async def run(self, args: Args, intent: Intent, context: Context) -> Outcome:
        """Does the call. Cancellation means that the runner lets go, not that the effect stops."""

    async def recover(self, args: Args, intent: Intent, context: Context) -> Outcome:
        """Finishes a call whose effect may have begun, and never repeats the effect."""
        if self.idempotent:
            return await self.run(args, intent, context)
        raise UnknownOutcome("it was cut off while it ran")

    async def abort(self, args: Args, intent: Intent, context: Context) -> Outcome:
        """Ends a call whose effect may have begun, starts nothing, and says what happened."""
        return Outcome(self.UNSURE, is_error=True)
