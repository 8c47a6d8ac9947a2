"""The `[search]` table."""

from treadle.core.content import Value


class SearchConfig(Value, frozen=True):
    pass
