"""Reads what a session's log says of its work, and no other event."""

from msgspec import Struct

from treadle.core import events as ev
from treadle.goals.terms import Terms, terms_of
from treadle.settings.options import has_goals
from treadle.store.database import Tx
from treadle.store.events import select_events
from treadle.work import CHECKED, DISPOSAL, PULL_REQUEST, Checked, Disposal, PullRequest

_TYPES = ("run_started", "settings_changed", "run_ended", "rewound", "forked")
_TOPICS = (CHECKED.name, DISPOSAL.name, PULL_REQUEST.name)


class History(Struct):
    # Those of the latest run that had any, and that no undo has taken back.
    terms: Terms | None = None
    # How the latest such run ended, with or without terms. None while it goes on.
    ending: ev.RunEnded | None = None
    # The last thing that happened was an undo.
    undone: bool = False
    # Both oldest first.
    verdicts: list[Checked] = []
    disposals: list[Disposal] = []
    pull_request: PullRequest | None = None


def read_history(tx: Tx, session: str) -> History:
    history, records = History(), select_events(tx, session, _TYPES, _TOPICS)
    for record in records:
        match record.event:
            case ev.Noted(CHECKED.name, value) if verdict := CHECKED.decode(value):
                history.verdicts.append(verdict)
            case ev.Noted(DISPOSAL.name, value) if disposal := DISPOSAL.decode(value):
                history.disposals.append(disposal)
            case ev.Noted(PULL_REQUEST.name, value):
                history.pull_request = PULL_REQUEST.decode(value)
            case ev.Forked():
                history.disposals, history.pull_request, history.undone = [], None, False
            case ev.Rewound(redo=redo):
                history.undone = not redo
            case ev.RunStarted():
                history.undone = False
    for event in _in_effect(records):
        if isinstance(event, ev.RunStarted | ev.SettingsChanged) and has_goals(event.settings):
            history.terms = terms_of(event.settings)
        if isinstance(event, ev.RunStarted | ev.RunEnded):
            history.ending = event if isinstance(event, ev.RunEnded) else None
    return history


def _in_effect(records: list[ev.Record]) -> list[ev.Event]:
    """Leaves out what undos have taken back. A redo takes back an undo in just that way."""
    kept: list[ev.Event] = []
    last = None
    for record in reversed(records):
        if last is not None and (record.seq or 0) > last:
            continue
        if isinstance(record.event, ev.Rewound):
            last = record.event.to
        kept.append(record.event)
    return kept[::-1]
