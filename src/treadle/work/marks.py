"""Gives a listing a word or two for each session's work, from the last few events of its log."""

from collections.abc import Sequence

from treadle.core import events as ev
from treadle.store.database import Tx
from treadle.store.events import select_latest
from treadle.store.sessions import SessionRow
from treadle.work import CHECKED, DISPOSAL, STATE

# A run's ending, an undo or a merge writes fewer events than this after its note.
RECENT_EVENTS = 40
UNDONE = ("undone", "partly undone")


def read_marks(tx: Tx, rows: Sequence[SessionRow]) -> dict[str, str]:
    """Returns marks such as "verified" or "fork, undone", for the sessions that have any.

    They are as Treadle last recorded them. Only `describe_work` sees what was since done with git.
    """
    topics = (STATE.name, CHECKED.name, DISPOSAL.name)
    finished = [row.id for row in rows if row.finished]
    recent = select_latest(
        tx, finished, ("run_started", "rewound", "forked"), topics, RECENT_EVENTS
    )
    words = {row.id: ["fork" if row.origin else "", _mark(recent.get(row.id, []))] for row in rows}
    return {id: ", ".join(filter(None, each)) for id, each in words.items() if any(each)}


def _mark(records: list[ev.Record]) -> str:
    mark, before_undos = "", list[str]()
    for record in records:
        match record.event:
            case ev.RunStarted():
                mark = ""
            case ev.Forked():
                mark = "" if mark in ("merged", "discarded", *UNDONE) else mark
            case ev.Rewound(redo=False, kept=kept, turns=turns):
                before_undos.append(mark)
                mark = "partly undone" if kept or turns else "undone"
            case ev.Rewound():
                mark = before_undos.pop() if before_undos else ""
            case ev.Noted(STATE.name, value):
                mark = "" if value == "empty" else STATE.decode(value) or ""
            case ev.Noted(CHECKED.name, value) if verdict := CHECKED.decode(value):
                # A merge that is refused leaves the work discarded.
                if mark != "discarded":
                    mark = "verified" if verdict.passed else "failed"
            case ev.Noted(DISPOSAL.name, value) if disposal := DISPOSAL.decode(value):
                mark, before_undos = disposal.state, []
    return mark
