"""A runner's capacity: how many sessions may be at work at once."""

from treadle.runtime.signal import Signal


class Slots:
    """First come, first served. A session is known by the signal that wakes it."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._holders: set[Signal] = set()
        self._queue: dict[Signal, None] = {}

    @property
    def free(self) -> int:
        return self.capacity - len(self._holders)

    def ask(self, session: Signal) -> bool:
        """Whether the session has a slot. If not, it is in the queue, and is woken with one."""
        if session not in self._holders:
            if not self.free:
                self._queue[session] = None
                return False
            self._holders.add(session)
        return True

    def give_up(self, session: Signal) -> None:
        self._holders.discard(session)
        self._queue.pop(session, None)
        if self._queue and self.free:
            first = next(iter(self._queue))
            del self._queue[first]
            self._holders.add(first)
            first.fire()
