"""Has Python's garbage collector run less often."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# Python's own thresholds have the collector walk every module many times over while they load, and
# every request in flight while it waits. The last is lower than Python's, so that old garbage still
# goes soon in a process that stays.
GC_THRESHOLDS = (20_000, 10, 1)
# The first threshold, as the versions of Python set it.
_PYTHONS_OWN = (700, 2000)


@contextmanager
def seldom_collected() -> Iterator[None]:
    """Applies the thresholds inside another's program, unless that has chosen its own."""
    before = gc.get_threshold()
    if before[0] not in _PYTHONS_OWN:
        yield
        return
    gc.set_threshold(*GC_THRESHOLDS)
    ours = gc.get_threshold()
    try:
        yield
    finally:
        if gc.get_threshold() == ours:
            gc.set_threshold(*before)
