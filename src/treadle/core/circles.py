"""Notices a model that goes round in circles: the same calls, with the same results.

The fold keeps checksums of the last few steps and, for each length of circle, how many steps in a
row have matched the one that far back. So a step's cost does not grow with the log, and neither a
crash nor a compaction loses the count.
"""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from treadle.core.content import ToolCall, Value
from treadle.core.events import ToolResult
from treadle.core.noise import without_noise

# The name of the limit that such a run parks on.
CIRCLES = "circles"
MAX_CIRCLE_STEPS = 4
LAPS_UNTIL_TOLD = 4
LAPS_UNTIL_PARKED = 8


class Step(Value, frozen=True):
    """Checksums of one reply's calls and of their results."""

    calls: int
    results: int
    # Of the results without their noise. Only a step whose calls are a repeat is worth the work.
    gist: int | None = None

    def matches(self, other: "Step") -> bool:
        alike = self.results == other.results or (self.gist is not None and self.gist == other.gist)
        return self.calls == other.calls and alike


class Circle(NamedTuple):
    steps: int
    laps: int
    # Which of the run's steps began it. This tells it from any other circle.
    start: int


class Repeats(Value, frozen=True):
    # The run's steps that made calls.
    count: int = 0
    # The latest first.
    recent: tuple[Step, ...] = ()
    # How many steps in a row have matched the one before them, the one two before, and so on.
    streaks: tuple[int, ...] = ()

    def after(self, calls: Sequence[ToolCall], results: Sequence[ToolResult]) -> "Repeats":
        asked = _checksum([each for call in calls for each in (call.name, _arguments(call))])
        texts = [result.text for result in results]
        images = [image.data for result in results for image in result.images]
        got = _checksum([*texts, *images])
        gists = {step.results: step.gist for step in self.recent if step.calls == asked}
        gist = gists.get(got)
        if gists and gist is None:
            gist = _checksum([*map(without_noise, texts), *images])
        step = Step(asked, got, gist)
        streaks = tuple(
            streak + 1 if step.matches(earlier) else 0
            for earlier, streak in zip(self.recent, (*self.streaks, 0), strict=False)
        )
        return Repeats(self.count + 1, (step, *self.recent)[:MAX_CIRCLE_STEPS], streaks)

    def forgotten(self) -> "Repeats":
        return Repeats(self.count)

    def circle(self) -> Circle | None:
        """The shortest that has been gone round often enough to tell the model."""
        for steps, streak in enumerate(self.streaks, 1):
            if (laps := streak // steps + 1) >= LAPS_UNTIL_TOLD:
                return Circle(steps, laps, self.count - streak - steps)
        return None


def waits_for_job(calls: Sequence[ToolCall], *, services_only: bool) -> bool:
    """Whether a step, taken while an earlier one's job still runs, is a way to wait for it."""
    ways = ("job",) if services_only else ("job", "bash", "python")
    return any(call.name in ways for call in calls)


def _arguments(call: ToolCall) -> str | bytes:
    """Spacing and the order of keys do not count."""
    with suppress(ValueError, RecursionError):
        return msgspec.json.encode(msgspec.json.decode(call.arguments), order="sorted")
    return call.arguments


def _checksum(parts: Sequence[str | bytes]) -> int:
    total = 0
    for part in parts:
        data = part.encode(errors="replace") if isinstance(part, str) else part
        total = zlib.crc32(b"\0", zlib.crc32(data, total))
    return total
