"""Tells a run that makes progress from one that fails in the same way again and again."""

import re

from treadle.core.content import Value
from treadle.core.text import one_line
from treadle.workspace.files import digest

STALL_ROUNDS = 3
REMEMBERED_ROUNDS = 10

# What differs between two runs of one failing check. Each branch is bounded or anchored.
_NOISE = re.compile(
    r"""
      \b\d{4}-\d\d-\d\d[T\ ]?
    | (?<!\d)\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?
    | (?<![\d.])\d+(?:[.,]\d+)?\ ?
      (?:[nuµm]?s|m|h|(?:milli)?sec(?:ond)?s?|min(?:ute)?s?)(?![a-z])
    | \b(?:duration|elapsed|time|took|real|user|sys|seed|pid)(?:_ms)?
      [\ \t:="']{1,8}\d[\d.]*(?![\dms])
    | (?<![\d.])\d+\.\d{5,}
    | \b\d{10,}
    | \b0x[0-9a-f]{6,}
    | /pytest-\d+
    | /(?:tmp[\w.]|go-build)[\w.-]+
    """,
    re.VERBOSE | re.IGNORECASE,
)


class Failures(Value, frozen=True):
    """A run's failed rounds."""

    count: int = 0
    # How many of the latest were alike.
    streak: int = 0
    signature: str = ""
    # As the latest round's checks left it, so that what they write is not taken for progress.
    tree: str = ""
    tried: tuple[str, ...] = ()

    @property
    def stalled(self) -> bool:
        return self.streak >= STALL_ROUNDS

    def after(self, *, before: str, left: str, failure: str, attempt: str) -> "Failures":
        """With one more round, whose checks found the tree `before`."""
        signature = digest(steady(failure).encode())
        alike = (before, signature) == (self.tree, self.signature)
        tried = (*self.tried, f"{self.count + 1}. {one_line(attempt, 400)}")[-REMEMBERED_ROUNDS:]
        return Failures(self.count + 1, self.streak + 1 if alike else 1, signature, left, tried)


def steady(output: str) -> str:
    """The output without its timings, clocks, addresses, temporary names and padding."""
    return re.sub(r"[\s=#_-]+", " ", _NOISE.sub("#", output))
