"""Picks a few kinds of event out of a log, without decoding the rest."""

from treadle.core import events as ev
from treadle.core.keys import Note
from treadle.store.database import Tx
from treadle.store.events import select as select

# The number of the run whose model has given up.
GAVE_UP = Note[int]("gave_up")


def of_session(tx: Tx, session: str) -> list[ev.Record]:
    """Beginnings, endings, pauses, resumptions, passed goals and giving up, in order."""
    types = ("run_started", "run_ended", "parked", "resumed")
    return select(tx, session, types, ("goal.passed", GAVE_UP.name))
