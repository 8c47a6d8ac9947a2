"""Which entry of a script answers a request."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from treadle.testing.request import Refusal, Request
from treadle.testing.turns import Failure, Turn

Responder = Callable[[Request], Turn | Failure]
Entry = Turn | Failure | Responder


@dataclass
class Script:
    """Replies by step. Only cuts and stepless entries are used up, so a request is repeatable."""

    when: str
    replies: list[Turn | Responder] = field(default_factory=list)
    stepless: dict[int, list[Turn | Failure]] = field(default_factory=dict)
    responder: Responder | None = None
    steps_cut: set[int] = field(default_factory=set)

    def extend(self, entries: tuple[Entry, ...]) -> None:
        for entry in entries:
            if isinstance(entry, Turn | Failure) and entry.times is not None:
                self.stepless.setdefault(len(self.replies), []).extend([entry] * entry.times)
            elif isinstance(entry, Turn) or callable(entry):
                self.replies.append(entry)
            else:
                raise TypeError(
                    f"{entry!r} is not a script entry: use say(), call(), fail() or a function"
                )

    def take(self, step: int) -> Entry:
        if self.stepless.get(step):
            return self.stepless[step].pop(0)
        if step < len(self.replies):
            return self.replies[step]
        if self.responder:
            return self.responder
        name = f"the script for {self.when!r}" if self.when else "the script"
        raise Refusal(f"{name} has run out: reply {step + 1} is wanted, of {len(self.replies)}")

    def spend_cut(self, turn: Turn, step: int) -> Turn:
        """The turn as it is served now: whole, if this step has been cut before."""
        if step in self.steps_cut:
            return replace(turn, cut=None)
        if turn.cut:
            self.steps_cut.add(step)
        return turn
