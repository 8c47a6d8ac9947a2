"""The events of a session and its descendants, for one reader.

The run never waits for a reader. One that falls behind loses what is only shown live, and gets the
stored events from the store, so those have no gap and no repeat.
"""

import heapq
from collections import deque
from collections.abc import AsyncIterator

from treadle.core.events import Record
from treadle.core.live import Notice
from treadle.runtime.concurrency import Signal
from treadle.store import log, sessions
from treadle.store.database import Database, Tx

MAX_QUEUED = 2000


class Feed:
    def __init__(self, db: Database, top: str, after: int, rest: float = 0) -> None:
        """A reader that has caught up is left alone for `rest` seconds, unless the feed ends."""
        self.top = top
        self._db = db
        # The last event that the reader has had, of each session.
        self._cursors = {top: after}
        self._after = after
        # Each record comes with the number of its session's events that were stored before it.
        self._queue: deque[tuple[int, Record]] = deque()
        self._behind = True
        self._nudged = self._ended = False
        self._rest = rest
        self._changed, self._over = Signal(), Signal()

    def offer(self, position: int, record: Record) -> None:
        if not sessions.within(record.session, self.top):
            return
        if len(self._queue) >= MAX_QUEUED:
            self._queue.clear()
            self._behind = True
        self._queue.append((position, record))
        self._changed.fire()

    def nudge(self) -> None:
        """Has the reader look in the store, for events that were not offered."""
        self._nudged = True
        self._changed.fire()

    def end(self) -> None:
        """Ends the feed, once the reader has had what has happened so far."""
        self._ended = True
        self._changed.fire()
        self._over.fire()

    async def records(self) -> AsyncIterator[Record]:
        rest = 0.0
        while True:
            if self._behind:
                self._behind = False
                for record in await self._db.read(self._catch_up):
                    self._behind = True
                    self._cursors[record.session] = record.seq or 0
                    yield record
            elif self._queue:
                rest = self._rest
                if next_record := self._next_offered():
                    yield next_record
            elif self._nudged:
                # Only now, since the store's events would overtake the live ones in the queue.
                self._nudged, self._behind = False, True
            elif self._ended:
                return
            elif rest:
                await self._over.wait(rest)
                rest = 0
            else:
                await self._changed.wait()

    def _next_offered(self) -> Record | None:
        position, record = self._queue[0]
        cursor = self._cursors.get(record.session, 0)
        if position > cursor:
            self._behind = True
            return None
        self._queue.popleft()
        # A stored event repeats what was streamed before it, but nothing repeats a notice.
        if position < cursor and not isinstance(record.event, Notice):
            return None
        self._cursors[record.session] = record.seq or cursor
        return record

    def _catch_up(self, tx: Tx) -> list[Record]:
        pages = []
        for row in sessions.tree(tx, self.top):
            if row.id not in self._cursors:
                began = log.time_of(tx, self.top, self._after)
                self._cursors[row.id] = log.last_before(tx, row.id, began)
            if row.seq > self._cursors[row.id]:
                pages.append(log.read_to_show(tx, row.id, self._cursors[row.id]))
        # A clock can be set back, so the order within a session is never that of the times.
        return list(heapq.merge(*pages, key=lambda record: record.at))
