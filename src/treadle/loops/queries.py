"""The loops' status, their history and their next times, as data."""

import time
from itertools import islice
from typing import Any, Literal

from msgspec.structs import asdict, replace

from treadle.core.content import Value
from treadle.core.errors import StoreError
from treadle.core.text import dollars, one_line
from treadle.loops import schedule, tables
from treadle.loops.definition import Loop, Webhook, decode_loop, schedule_of
from treadle.loops.operations import definition_of
from treadle.loops.tables import Firing, LoopRow
from treadle.runtime.runtime import Runtime
from treadle.store import sessions, spend
from treadle.store.database import Tx

MAX_TIMES = 1000
HIDDEN = "(hidden)"
HEADS = ("NAME", "STATUS", "FIRES", "NEXT", "LAST")
FIRED_HEADS = ("TIME", "CAUSE", "OUTCOME", "MISSED", "COST", "SESSION", "TEXT")


class FiringSummary(Value, frozen=True):
    id: str
    loop: str
    cause: str
    at: float
    # While there is a run, its session's status.
    outcome: str
    text: str
    missed: int
    session: str | None
    cost_usd: float | None

    def cells(self) -> tuple[object, ...]:
        what = (schedule.iso(self.at), self.cause, self.outcome, self.missed or "")
        return (*what, dollars(self.cost_usd), self.session or "", one_line(self.text))


class LoopStatus(Value, frozen=True):
    name: str
    # "done" has no time left to fire at, and "broken" cannot be read.
    status: Literal["active", "paused", "backing-off", "done", "broken"]
    schedule: str
    next: float | None
    failures: int
    notes: str
    last: FiringSummary | None
    # A webhook's secret is hidden here. `definition_of` has it.
    loop: Loop | None
    # It changes with each edit. An action takes it as `expect`.
    version: str

    def cells(self) -> tuple[object, ...]:
        upcoming = schedule.iso(self.next) if self.next else ""
        last = self.last.outcome if self.last else ""
        return self.name, self.status, self.schedule, upcoming, last

    def description(self) -> str:
        fields = asdict(self.loop) | self.loop.restrictions if self.loop else {}
        fields |= {"trigger": self.schedule}
        fields |= {"status": self.status, "failures": self.failures, "notes": self.notes}
        options = self.loop.options if self.loop else {}
        fields.pop("options", None)
        if fields.get("start") == "HEAD":
            del fields["start"]
        shown = [(name, value) for name, value in fields.items() if value]
        return "\n".join(f"{name}: {value}" for name, value in [*shown, *options.items()])


async def listed(runtime: Runtime) -> list[LoopStatus]:
    return await runtime.db.read(lambda tx: [_status(tx, row) for row in tables.select_loops(tx)])


async def status(runtime: Runtime, name: str) -> LoopStatus:
    return await runtime.db.read(lambda tx: _status(tx, tables.find_loop(tx, name)))


def _status(tx: Tx, row: LoopRow) -> LoopStatus:
    last = next((summarize(tx, each) for each in tables.latest_firings(tx, row.name, 1)), None)
    past = (row.failures, row.notes, last)
    try:
        loop = decode_loop(row)
    except StoreError as error:
        return LoopStatus(row.name, "broken", error.message, None, *past, None, row.version)
    if isinstance(loop.trigger, Webhook):
        loop = replace(loop, trigger=Webhook(HIDDEN))
    word: Any = "backing-off" if row.rests_until > time.time() else "active"
    word = "paused" if row.paused else "done" if schedule_of(loop) and not row.due else word
    upcoming = max(row.due, row.rests_until) if row.due and not row.paused else None
    return LoopStatus(row.name, word, str(loop.trigger), upcoming, *past, loop, row.version)


def summarize(tx: Tx, firing: Firing) -> FiringSummary:
    row = sessions.get(tx, firing.session or "") if firing.outcome == "running" else None
    outcome = row.status if row else firing.outcome
    usage = spend.total(tx, firing.budget) if firing.session else None
    cost = usage.cost_usd if usage and usage.tokens else 0.0
    about = (firing.id, firing.loop, firing.cause, firing.at)
    return FiringSummary(*about, outcome, firing.text, firing.missed, firing.session, cost)


async def history(runtime: Runtime, name: str, limit: int = 20) -> list[FiringSummary]:
    """Returns a loop's firings, newest first."""

    def work(tx: Tx) -> list[FiringSummary]:
        firings = tables.latest_firings(tx, tables.find_loop(tx, name).name, limit)
        return [summarize(tx, each) for each in firings]

    return await runtime.db.read(work)


async def upcoming(runtime: Runtime, name: str, after: float, count: int) -> list[str]:
    """Returns a loop's next times, in ISO with offsets. A loop that events fire has none."""
    timed = schedule_of(await definition_of(runtime, name))
    found = islice(schedule.times(timed, after), min(count, MAX_TIMES)) if timed else ()
    return [schedule.iso(at, timed) for at in found]
