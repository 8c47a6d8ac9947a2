"""Picks a few kinds of event out of a log, without decoding the rest."""

from treadle.core import events as ev
from treadle.store.database import Tx
from treadle.store.events import select as select

# The topic of the note that a run's model has given up. Its value is the run's number.
GAVE_UP = "gave_up"


def of_session(tx: Tx, session: str) -> list[ev.Record]:
    """Beginnings, endings, pauses, resumptions, passed goals and giving up, in order."""
    types = ("run_started", "run_ended", "parked", "resumed")
    return select(tx, session, types, ("goal.passed", GAVE_UP))
