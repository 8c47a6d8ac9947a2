"""The rows of loops and of their firings. Both are decoded by position."""

import time
from typing import Literal

from msgspec.structs import astuple

from treadle.core.content import Value
from treadle.core.errors import NotFound, Settled, UsageError
from treadle.store import spend
from treadle.store.database import Tx
from treadle.util.files import digest

# The kind of a session that a firing made.
SESSION_KIND = "loop"
# A firing that had no run is forgotten after this long.
KEPT_SECONDS = 30 * 24 * 3600

Cause = Literal["schedule", "manual", "webhook", "files", "mcp", "listening"]
# "quiet" means that a condition did not hold.
Outcome = Literal[
    "queued", "checking", "running", "completed", "failed", "stopped", "quiet", "skipped"
]


class LoopRow(Value, frozen=True):
    name: str
    paused: int = 0
    due: float | None = None
    failures: int = 0
    rests_until: float = 0.0
    notes: str = ""
    edited: float = 0.0
    listens: int = 0
    daily_cost: float | None = None
    definition: bytes = b""

    @property
    def version(self) -> str:
        """Changes with each edit, and differs from that of an earlier loop with this name."""
        return digest(self.definition + repr(self.edited).encode(), 16)


_LOOP_FIELDS = LoopRow.__struct_fields__


def select_loops(tx: Tx, clauses: str = "ORDER BY name", *parameters: object) -> list[LoopRow]:
    rows = tx.all(f"SELECT {', '.join(_LOOP_FIELDS)} FROM loops {clauses}", *parameters)
    return [LoopRow(*row) for row in rows]


def get_loop(tx: Tx, name: str) -> LoopRow | None:
    plain = name.encode(errors="replace").decode().strip().lower()
    return next(iter(select_loops(tx, "WHERE name = ?", plain)), None)


def find_loop(tx: Tx, name: str, expect: str | None = None) -> LoopRow:
    """Finds a loop. With `expect`, it raises `Settled` unless that is still the loop's version."""
    if (row := get_loop(tx, name)) is None:
        raise NotFound(f"there is no loop {name[:80]!r}", "`treadle loop list` lists them.")
    if expect not in (None, row.version):
        hint = "Nothing was done. Look at it again."
        raise Settled(f"the loop {row.name} has changed since you looked", hint)
    return row


def add_loop(tx: Tx, row: LoopRow) -> None:
    marks = ", ".join("?" * len(_LOOP_FIELDS))
    if not tx.run(f"INSERT INTO loops VALUES ({marks}) ON CONFLICT DO NOTHING", *astuple(row)):
        hint = f"Change it with `treadle loop edit {row.name}`, or choose another name."
        raise UsageError(f"there is a loop {row.name} already", hint)
    _set_past_aside(tx, row.name)
    tx.ring()


def _set_past_aside(tx: Tx, name: str) -> None:
    """Renames what a removed loop left under this name, so that the new loop inherits nothing."""
    former = name + spend.REMOVED
    tx.run("UPDATE firings SET loop = ?, key = id WHERE loop = ?", former, name)
    tx.run("UPDATE findings SET loop = ? WHERE loop = ?", former, name)


def update_loop(tx: Tx, name: str, **columns: object) -> None:
    assignments = ", ".join(f"{column} = ?" for column in columns)
    tx.run(f"UPDATE loops SET {assignments} WHERE name = ?", *columns.values(), name)
    tx.ring()


def delete_loop(tx: Tx, name: str) -> None:
    tx.run("DELETE FROM loops WHERE name = ?", name)
    tx.ring()


def due_loops(tx: Tx, now: float) -> list[str]:
    sql = "SELECT name FROM loops WHERE paused = 0 AND due <= ? AND rests_until <= ? ORDER BY due"
    return [name for (name,) in tx.all(sql, now, now)]


def next_change(tx: Tx, now: float) -> float | None:
    """Returns the next time at which a loop falls due or has rested enough."""
    times = tx.one(
        "SELECT min(CASE WHEN due > ? THEN due END), "
        "min(CASE WHEN rests_until > ? THEN rests_until END) FROM loops WHERE paused = 0",
        now,
        now,
    )
    return min(filter(None, times), default=None)


def redefine_loop(tx: Tx, row: LoopRow) -> None:
    """Stores a new definition. It may have mended the loop, so the back-off ends."""
    changed = {name: getattr(row, name) for name in ("due", "listens", "daily_cost", "definition")}
    update_loop(tx, row.name, **changed, edited=time.time(), failures=0, rests_until=0.0)


class Firing(Value, frozen=True):
    # Random. It is also the key of the pre-check's job.
    id: str
    loop: str
    key: str
    cause: Cause
    at: float
    # The earlier scheduled times that this one stands in for.
    missed: int = 0
    # What came with the event, such as a webhook's body.
    data: str = ""
    outcome: Outcome = "queued"
    text: str = ""
    session: str | None = None
    ended: float | None = None
    # The runner that starts its run, and the home whose disk has its pre-check.
    holder: str | None = None
    home: str | None = None

    @property
    def budget(self) -> str:
        return spend.loop_prefix(self.loop.removesuffix(spend.REMOVED)) + self.id


_FIRING_FIELDS = Firing.__struct_fields__


def select_firings(tx: Tx, clauses: str, *parameters: object) -> list[Firing]:
    rows = tx.all(f"SELECT {', '.join(_FIRING_FIELDS)} FROM firings {clauses}", *parameters)
    return [Firing(*row) for row in rows]


def get_firing(tx: Tx, id: str) -> Firing | None:
    return next(iter(select_firings(tx, "WHERE id = ?", id)), None)


def loop_of_firing(tx: Tx, id: str, begun_as: str) -> str:
    """Returns the name that a firing's loop has now, which changes if another loop takes it."""
    firing = get_firing(tx, id)
    return firing.loop if firing else begun_as


def latest_firings(tx: Tx, loop: str, limit: int) -> list[Firing]:
    return select_firings(tx, "WHERE loop = ? ORDER BY at DESC LIMIT ?", loop, limit)


def open_firings(tx: Tx, loop: str) -> list[Firing]:
    found = select_firings(tx, "WHERE loop = ? AND ended IS NULL", loop)
    return sorted(found, key=lambda each: each.at)


def unstarted_firings(tx: Tx) -> list[Firing]:
    """Returns the firings that wait for their turn or for their pre-check, oldest first."""
    found = select_firings(tx, "WHERE ended IS NULL AND outcome != 'running'")
    return sorted(found, key=lambda each: each.at)


def add_firing(tx: Tx, firing: Firing) -> bool:
    """Stores a firing, and forgets old ones that had no run. False means that its key is taken."""
    tx.run(
        "DELETE FROM firings WHERE loop = ? AND at < ? AND session IS NULL AND ended IS NOT NULL",
        firing.loop,
        firing.at - KEPT_SECONDS,
    )
    tx.ring()
    marks = ", ".join("?" * len(_FIRING_FIELDS))
    sql = f"INSERT INTO firings VALUES ({marks}) ON CONFLICT DO NOTHING"
    return tx.run(sql, *astuple(firing)) == 1


def update_firing(tx: Tx, id: str, **columns: object) -> None:
    assignments = ", ".join(f"{column} = ?" for column in columns)
    tx.run(f"UPDATE firings SET {assignments} WHERE id = ?", *columns.values(), id)
    tx.ring()
