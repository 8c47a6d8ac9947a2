"""Waits that double after each failure, from a first length to a longest."""


def next_wait(last: float, first: float, longest: float) -> float:
    """The wait that follows one of `last` seconds. Before the first wait, `last` is 0."""
    return min(max(2 * last, first), longest)


def nth_wait(number: int, first: float, longest: float) -> float:
    """The wait that follows `number` earlier ones."""
    wait = first
    while number > 0 and 0 < wait < longest:
        wait, number = next_wait(wait, first, longest), number - 1
    return float(min(wait, longest))


def jittered(seconds: float) -> float:
    """Shortens a wait at random, so that those who failed together do not come back together."""
    import random

    return seconds * random.uniform(0.75, 1)
