"""The loops' rows: each one's definition, which the store does not read, and where it stands."""

import time

from msgspec.structs import astuple

from treadle.core.content import Value
from treadle.core.errors import NotFound, UsageError
from treadle.store.database import Tx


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


_FIELDS = LoopRow.__struct_fields__


def select(tx: Tx, clauses: str = "ORDER BY name", *parameters: object) -> list[LoopRow]:
    rows = tx.all(f"SELECT {', '.join(_FIELDS)} FROM loops {clauses}", *parameters)
    return [LoopRow(*row) for row in rows]


def get(tx: Tx, name: str) -> LoopRow | None:
    plain = name.encode(errors="replace").decode().strip().lower()
    return next(iter(select(tx, "WHERE name = ?", plain)), None)


def find(tx: Tx, name: str) -> LoopRow:
    if row := get(tx, name):
        return row
    raise NotFound(f"there is no loop {name[:80]!r}", "`treadle loop list` lists them.")


def add(tx: Tx, row: LoopRow) -> None:
    marks = ", ".join("?" * len(_FIELDS))
    if not tx.run(f"INSERT INTO loops VALUES ({marks}) ON CONFLICT DO NOTHING", *astuple(row)):
        raise UsageError(
            f"there is a loop {row.name} already",
            f"Change it with `treadle loop edit {row.name}`, or choose another name.",
        )
    tx.ring()


def update(tx: Tx, name: str, **columns: object) -> None:
    assignments = ", ".join(f"{column} = ?" for column in columns)
    tx.run(f"UPDATE loops SET {assignments} WHERE name = ?", *columns.values(), name)
    tx.ring()


def delete(tx: Tx, name: str) -> None:
    tx.run("DELETE FROM loops WHERE name = ?", name)
    tx.ring()


def due_by(tx: Tx, now: float) -> list[str]:
    sql = "SELECT name FROM loops WHERE paused = 0 AND due <= ? AND rests_until <= ? ORDER BY due"
    return [name for (name,) in tx.all(sql, now, now)]


def next_change(tx: Tx, now: float) -> float | None:
    """The next time at which a loop falls due or has rested enough."""
    times = tx.one(
        "SELECT min(CASE WHEN due > ? THEN due END), "
        "min(CASE WHEN rests_until > ? THEN rests_until END) FROM loops WHERE paused = 0",
        now,
        now,
    )
    return min(filter(None, times), default=None)


def listeners(tx: Tx) -> dict[str, float]:
    """The loops that files or a server fire, with the time of each one's last edit."""
    return dict(tx.all("SELECT name, edited FROM loops WHERE listens = 1 AND paused = 0"))


def redefine(tx: Tx, row: LoopRow) -> None:
    """An edit may have mended the loop, so its failures no longer hold it back."""
    changed = {name: getattr(row, name) for name in ("due", "listens", "daily_cost", "definition")}
    update(tx, row.name, **changed, edited=time.time(), failures=0, rests_until=0.0)
