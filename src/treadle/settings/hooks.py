"""The `[[hooks]]` tables."""

from treadle.core.content import Value


class Hook(Value, frozen=True):
    pass
