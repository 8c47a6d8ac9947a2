"""Typed keys for what features keep in a session: options in its settings, and notes in its log.

A key belongs to the package that declares it, which is the lowest that reads it. It says once what
its value survives, and the code that derives one session from another names no key. That code knows
only the keys that have been imported, so one that departs from the default is declared in its
package's `__init__.py`, which the registry imports.

Logs store a key by its name, so a name never changes, and its type only gains optional fields.
No key restricts a session. Restrictions are fields of `Grant`.
"""

from collections.abc import Mapping
from enum import Flag, auto
from functools import cached_property
from typing import Any, Generic, Self, TypeVar, cast, get_args

import msgspec
from msgspec.structs import replace

from treadle.core.events import Noted
from treadle.core.grant import RunSettings
from treadle.core.state import State

T = TypeVar("T")


class Survives(Flag):
    NOTHING = 0
    # A note lasts as long as its session, so only an option can end with its run.
    NEXT_RUN = auto()
    CHILD = auto()
    # An import counts as a fork.
    FORK = auto()
    # A session that is started on this one's behalf: a claimed finding, or a manager's task.
    NEW_SESSION = auto()
    # A note that describes the world stays as it is. Without this, an undo takes the note back.
    UNDO = auto()
    # The run's attempts get it, and a note comes back from the one that wins.
    ATTEMPT = auto()


class Key(Generic[T]):
    """A typed name. Write one as `Option[int]("workers")`: the type also checks what is read."""

    def __init__(self, name: str, survives: Survives, declared: dict[str, Any]) -> None:
        if name in declared:
            raise ValueError(f"{name!r} is declared twice")
        self.name, self.survives = name, survives
        declared[name] = self

    @cached_property
    def type(self) -> Any:
        return get_args(self.__orig_class__)[0]  # type: ignore[attr-defined]

    def decode(self, stored: object) -> T | None:
        return None if stored is None else cast(T, msgspec.convert(stored, self.type))

    def encode(self, value: T) -> Any:
        """Returns the value as a log would give it back, so that a resumed run sees the same."""
        return msgspec.json.decode(msgspec.json.encode(value))


class Option(Key[T]):
    """Something that a run is asked to do. It is recorded in `RunSettings.options`."""

    def __init__(self, name: str, survives: Survives = Survives.NOTHING) -> None:
        super().__init__(name, survives, OPTIONS)

    def get(self, settings: RunSettings) -> T | None:
        return self.decode(settings.options.get(self.name))

    def set(self, settings: RunSettings, value: T | None) -> RunSettings:
        """Returns the settings with this value. None removes the option."""
        options = {name: each for name, each in settings.options.items() if name != self.name}
        own = {} if value is None else {self.name: self.encode(value)}
        return replace(settings, options=options | own)


class Note(Key[T]):
    """A value that a feature keeps in the log, as the latest `Noted` event of one topic."""

    def __init__(self, topic: str, survives: Survives = Survives.UNDO) -> None:
        super().__init__(topic, survives, NOTES)

    def get(self, state: State) -> T | None:
        return self.decode(state.notes[self.name]) if self.name in state.notes else None

    def event(self, value: T | None, text: str = "") -> Noted:
        """Returns the event that sets the note, or with None forgets it. Front ends show `text`."""
        return Noted(self.name, None if value is None else self.encode(value), text)

    def about(self, subject: str) -> Self:
        """Returns one of a family of notes, whose topic has `{}` for a job's id or the like."""
        note = object.__new__(type(self))
        vars(note).update(vars(self), name=self.name.format(subject))
        return note


# Every key that has been declared, by its name.
OPTIONS: dict[str, Option[Any]] = {}
NOTES: dict[str, Note[Any]] = {}


def surviving(options: Mapping[str, Any], event: Survives) -> dict[str, Any]:
    """Returns those of the options that survive this."""
    return {
        name: value
        for name, value in options.items()
        if name in OPTIONS and event in OPTIONS[name].survives
    }
