"""A model that does a list of turns, whatever became of its history, and writes summaries."""

import sqlite3
from contextlib import closing

from treadle.core import events as ev
from treadle.store import log
from treadle.store.migrate import BareTx
from treadle.testing import call, say

ASKED = "The context is being compacted."


class Worker:
    def __init__(self, model, *turns, summary=None):
        self.turns = list(turns)
        self.steps = []
        self.summaries = []
        self._summary = summary or (lambda request: say(f"SUMMARY-{len(self.summaries)}."))
        model.respond(self)

    def __call__(self, request):
        if ASKED in request.last:
            self.summaries.append(request)
            return self._summary(request)
        self.steps.append(request)
        turn = self.turns.pop(0) if self.turns else say("done")
        return turn(request) if callable(turn) else turn


def reads(project, count, size=3000):
    """Calls that each read a file of their own, which begins with `fact-N`."""
    for number in range(count):
        (project / f"f{number}").write_text(f"fact-{number}!\n" + ("x" * 99 + "\n") * (size // 100))
    return [call("read", path=f"f{number}") for number in range(count)]


def sql(home, statement, *parameters):
    (path,) = (file for file in home.iterdir() if file.suffix in (".db", ".sqlite", ".sqlite3"))
    with closing(sqlite3.connect(path)) as store, store:
        return store.execute(statement, parameters).fetchall()


def compactions(home, session="s"):
    with closing(sqlite3.connect(home / "store.db")) as store:
        records = log.read(BareTx(store.execute), session, limit=100_000)
    events = (record.event for record in records)
    return [event for event in events if isinstance(event, ev.Compacted)]
