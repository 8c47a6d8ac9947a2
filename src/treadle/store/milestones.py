"""The few events of the logs that a report is made from."""

from treadle.core import events as ev
from treadle.store.database import Tx

# An event's encoding begins with its type, and a note's goes on with its topic.
_TYPES = ("run_started", "run_ended", "parked", "resumed")
_BEGINNINGS = [
    *(f'{{"type":"{name}"'.encode() for name in _TYPES),
    b'{"type":"noted","topic":"goal.passed"',
]
_WANTED = " OR ".join(f"substr(body, 1, {len(each)}) = ?" for each in _BEGINNINGS)


def of_session(tx: Tx, session: str) -> list[ev.Record]:
    """Beginnings, endings, pauses, resumptions and passed goals, in order."""
    sql = f"SELECT seq, at, body FROM events WHERE session = ? AND ({_WANTED}) ORDER BY seq"
    rows = tx.all(sql, session, *_BEGINNINGS)
    return [ev.Record(session, seq, at, ev.decode_event(body)) for seq, at, body in rows]
