"""What differs from one run of a command to the next, and says nothing of the work."""

import re

_NUMBERED = re.compile(r"[^\W_]*\d[^\W_]*")
# Each begins a word. They stay text, since a run that repeats no call need not compile them.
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


def without_noise(output: str) -> str:
    """Counts, sizes and percentages stay, since they are how progress shows."""
    return re.sub(rf"\b(?:{'|'.join(_NOISE)})", "#", output)


def without_numbers(name: str) -> str:
    """A file's name without the number or the time that a run put in it."""
    return _NUMBERED.sub("#", name)
