"""Regular expressions that cost nothing until they are used.

The modules that every run imports hold about 150, and its first request needs a handful.
"""

import re
from typing import AnyStr, Generic, cast


class _LazyPattern(Generic[AnyStr]):
    def __init__(self, pattern: AnyStr, flags: int) -> None:
        self.pattern: AnyStr = pattern
        self._flags = flags

    def __getattr__(self, name: str) -> object:
        value = getattr(re.compile(self.pattern, self._flags), name)
        setattr(self, name, value)
        return value


def lazy_compile(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Like `re.compile`, but only the result's own methods work: `re.sub` does not take it."""
    return cast("re.Pattern[AnyStr]", _LazyPattern(pattern, flags))
