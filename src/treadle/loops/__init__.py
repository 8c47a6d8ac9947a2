"""Work that recurs: what a loop is, when it fires, and what its runs remember and report."""

from msgspec import field

from treadle.core.content import Value
from treadle.core.keys import Option


class FiringContext(Value, frozen=True):
    """What a run has to know of its firing. Editing the loop changes no run that has begun."""

    loop: str
    id: str = field(name="firing")
    condition: str | None
    verify: bool
    afterwards: str | None


# Makes a run a loop's.
FIRING = Option[FiringContext]("loop")
