"""Picks a few kinds of event out of a log, without decoding the rest."""

from collections.abc import Sequence

from treadle.core import events as ev
from treadle.store.database import Tx

# The topic of the note that a run's model has given up. Its value is the run's number.
GAVE_UP = "gave_up"


def of_session(tx: Tx, session: str) -> list[ev.Record]:
    """Beginnings, endings, pauses, resumptions, passed goals and giving up, in order."""
    types = ("run_started", "run_ended", "parked", "resumed")
    return select(tx, session, types, ("goal.passed", GAVE_UP))


def select(tx: Tx, session: str, types: Sequence[str], topics: Sequence[str]) -> list[ev.Record]:
    """The events of these types and the notes of these topics, in order."""
    # An event's encoding begins with its type, and a note's goes on with its topic.
    beginnings = [
        *(f'{{"type":"{name}"'.encode() for name in types),
        *(f'{{"type":"noted","topic":"{name}"'.encode() for name in topics),
    ]
    wanted = " OR ".join(f"substr(body, 1, {len(each)}) = ?" for each in beginnings)
    sql = f"SELECT seq, at, body FROM events WHERE session = ? AND ({wanted}) ORDER BY seq"
    rows = tx.all(sql, session, *beginnings)
    return [ev.Record(session, seq, at, ev.decode_event(body)) for seq, at, body in rows]
