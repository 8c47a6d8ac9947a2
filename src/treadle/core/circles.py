"""Notices a model that goes round in circles: the same calls, with the same results.

The fold keeps checksums of the last few steps and, for each length of circle, how many steps in a
row have matched the one that far back. So a step's cost does not grow with the log, and neither a
crash nor a compaction loses the count.
"""

import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from treadle.core.content import ToolCall, Value
from treadle.core.events import ToolResult
from treadle.core.regex import lazy_compile

# The name of the limit that such a run parks on.
CIRCLES = "circles"
MAX_CIRCLE_STEPS = 4
LAPS_UNTIL_TOLD = 4
LAPS_UNTIL_PARKED = 8
_NUMBERED = lazy_compile(r"[^\W_]*\d[^\W_]*")
# What differs from one run of a command to the next, and says nothing of the work. Each begins a
# word. They stay text, since a run that repeats no call need not compile them.
_NOISE = (
    # A date with a time, or a time of day.
    r"(?:\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d:\d\d(?:[.,]\d+)?",
    # A duration, such as 0.31s, 12 ms or 1m4.2s.
    r"(?:\d{1,9}[hm] ?){0,2}\d{1,12}(?:\.\d+)? ?(?:[nµum]?s|secs?|(?:milli)?seconds?)\b",
    r"duration_ms:? [\d.]+",
    # An address in memory, a process, a shuffle's seed, and an id that a server made up.
    r"0x[0-9a-fA-F]{6,16}\b",
    r"(?i:pid|seed|node)[ :=]{1,2}\d+",
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b",
    # A temporary file's random name, and Treadle's own for a job and for its folder.
    r"(?<=/)(?:tmp\.?\w{6,10}|pytest-\d+|go-build\d+)\b",
    r"job c\d+|(?<=/)[0-9a-f]{32}(?=/)",
)


class StepChecksums(Value, frozen=True):
    """Checksums of one reply's calls and of their results."""

    calls: int
    results: int
    # Of the results without their noise. Only a step whose calls are a repeat is worth the work.
    gist: int | None = None

    def matches(self, other: "StepChecksums") -> bool:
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
    recent: tuple[StepChecksums, ...] = ()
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
        step = StepChecksums(asked, got, gist)
        streaks = tuple(
            streak + 1 if step.matches(earlier) else 0
            for earlier, streak in zip(self.recent, (*self.streaks, 0), strict=False)
        )
        return Repeats(self.count + 1, (step, *self.recent)[:MAX_CIRCLE_STEPS], streaks)

    def forgotten(self) -> "Repeats":
        return Repeats(self.count)

    def circle(self) -> Circle | None:
        """Returns the shortest circle that has been gone round often enough to tell the model."""
        for steps, streak in enumerate(self.streaks, 1):
            if (laps := streak // steps + 1) >= LAPS_UNTIL_TOLD:
                return Circle(steps, laps, self.count - streak - steps)
        return None


def waits_for_job(calls: Sequence[ToolCall], *, services_only: bool) -> bool:
    """Whether a step, taken while an earlier one's job still runs, is a way to wait for it."""
    ways = ("job",) if services_only else ("job", "bash", "python")
    return any(call.name in ways for call in calls)


def _arguments(call: ToolCall) -> str | bytes:
    """Returns a call's arguments in a form where spacing and the order of keys do not count."""
    with suppress(ValueError, RecursionError):
        return msgspec.json.encode(msgspec.json.decode(call.arguments), order="sorted")
    return call.arguments


def _checksum(parts: Sequence[str | bytes]) -> int:
    total = 0
    for part in parts:
        data = part.encode(errors="replace") if isinstance(part, str) else part
        total = zlib.crc32(b"\0", zlib.crc32(data, total))
    return total


def without_noise(output: str) -> str:
    """Blanks times, ids and the like. Counts and sizes stay, since they show progress."""
    return re.sub(rf"\b(?:{'|'.join(_NOISE)})", "#", output)


def without_numbers(name: str) -> str:
    """A file's name without the number or the time that a run put in it."""
    return _NUMBERED.sub("#", name)
