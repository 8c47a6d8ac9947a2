"""A fleet on real servers, in a fresh place, for the measures that need one."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from bench.place import Place, fresh_place
from tests.fleet.rig import Fleet, TemporalServer
from tests.servers import PostgresServer
from treadle.testing import ScriptedModel

# Each commit changes one row of `receipts`.
COUNTS = """
SELECT sum(n_tup_ins + n_tup_upd) FILTER (WHERE relname = 'receipts'),
    sum(n_tup_ins + n_tup_upd + n_tup_del),
    pg_current_wal_lsn() - '0/0', (SELECT sum(length(body)) FROM events)
FROM pg_stat_user_tables
"""
UNITS = {"commits": "", "rows written": "", "write-ahead log": "B", "events": "B"}

# What is counted, its unit, and how much of it there was.
Total = tuple[str, str, float]


@dataclass(frozen=True)
class Rig:
    place: Place
    postgres: PostgresServer
    model: ScriptedModel
    fleet: Fleet

    @contextmanager
    def workers(self, count: int, capacity: int) -> Iterator[list[Total]]:
        """Runs workers for the block. Afterwards the list holds what PostgreSQL wrote in it."""
        started = [self.fleet.worker(f"w{n}", "--capacity", str(capacity)) for n in range(count)]
        before, written = self._counts(), list[Total]()
        yield written
        # A connection reports its counts when it closes.
        for worker in started:
            worker.signal(signal.SIGTERM).wait()
        counts = zip(UNITS.items(), self._counts(), before, strict=True)
        written += [(what, unit, now - then) for (what, unit), now, then in counts]

    def _counts(self) -> list[float]:
        return [float(count or 0) for count in self.postgres.sql(COUNTS)[0]]


@contextmanager
def fresh_fleet() -> Iterator[Rig]:
    with (
        fresh_place() as place,
        PostgresServer(durable=True) as postgres,
        ScriptedModel() as model,
        TemporalServer(place.root) as temporal,
        Fleet(place.root, postgres.url(), temporal) as fleet,
    ):
        # In the user's own home, the place would lie in a cache, which commands may write over.
        fleet.env |= {"HOME": str(place.home), "XDG_CACHE_HOME": str(place.home / ".cache")}
        yield Rig(place, postgres, model, fleet)
