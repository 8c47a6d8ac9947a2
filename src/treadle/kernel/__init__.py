"""The `python` tool: one interpreter for each session, which outlives the runner.

`program` is what runs in the kernel. The other modules are the runner's side, and trust nothing
that it says. Only `feature` is imported before a kernel or an input is first used.
"""

from collections.abc import Sequence

from treadle.core.content import Value
from treadle.core.keys import Note, Option, Survives


class Input(Value, frozen=True):
    """The home's copy of a run's input."""

    id: str
    # What the model is told of it.
    notice: str


# The paths that the user gave, until the run is stored. From then on, their copy.
INPUT = Option[Sequence[str] | str | Input]("input")
# The input that the model has been told of.
ANNOUNCED_INPUT = Note[Input]("input", Survives.NOTHING)
# Set for a child that a cell has started.
RETURNS = Option[bool]("returns_value")
