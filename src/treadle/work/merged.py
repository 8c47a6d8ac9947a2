"""Finds out how much of a session's work is merged, so that an undo can say that this stands."""

from typing import NamedTuple

from treadle.core import events as ev
from treadle.runtime.runtime import Runtime
from treadle.store import sessions
from treadle.store.events import select_events
from treadle.work import DISPOSAL
from treadle.work.state import describe_work


class LatestMerge(NamedTuple):
    into: str
    # It brought the work up to this event.
    seq: int


async def latest_merge(runtime: Runtime, session: str) -> LatestMerge | None:
    row = await runtime.db.read(sessions.find, session)
    if not row.settings.checkout:
        return None
    # Only git knows of a merge that the user made with it.
    if (work := await describe_work(runtime, row.id)).state == "merged":
        return LatestMerge(work.target or "HEAD", row.seq)
    for record in reversed(
        await runtime.db.read(select_events, row.id, ("forked",), [DISPOSAL.name])
    ):
        if not isinstance(record.event, ev.Noted):
            break
        if (disposal := DISPOSAL.decode(record.event.value)) and disposal.state == "merged":
            return LatestMerge(disposal.into, record.seq or 0)
    return None
