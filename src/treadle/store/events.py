"""The rows of the logs: how an event is written, and how it is known to be the one written."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.store import contents
from treadle.store.database import GARBLED, Tx, is_intact, row_checksum

PAGE = 500
# A page ends with the event that brings it to this size.
PAGE_BYTES = 2_000_000
# The topic of the note that stands where an event is missing or damaged.
LOST = "lost"
PARTLY_LOST = "\n[A text or an image of this was lost to damage in the store.]"
_ROWS = "SELECT seq, at, body, checksum FROM events WHERE session = ?"


class StoredEvent(NamedTuple):
    """What a log has at one number."""

    # Without a fault, the event that was written. With one, what is left of it, or a `LOST` note.
    record: ev.Record
    fault: str = ""
    size: int = 0

    @property
    def lost(self) -> bool:
        return bool(self.fault) and isinstance(self.record.event, ev.Noted)


def checksum_key(seq: int, at: float) -> str:
    """Spells the number and the time that an event's checksum covers.

    The sum makes a float of any number, and a plain zero of -0.0, as the databases do.
    """
    return f"{seq} {at + 0.0!r}"


def insert(tx: Tx, session: str, record: ev.Record) -> None:
    assert record.seq is not None
    body = contents.put(tx, session, record.seq, ev.encode_event(record.event))
    checksum = row_checksum(session, checksum_key(record.seq, record.at), body)
    tx.run(
        "INSERT INTO events VALUES (?, ?, ?, ?, ?)", session, record.seq, record.at, body, checksum
    )


def page(tx: Tx, session: str, after: int, limit: int | None = None) -> list[StoredEvent]:
    """Reads the events after a number: with no limit, as many as are cheap to hold.

    It is empty only at the end of the rows.
    """
    found, size = [], 0
    for each in _from(tx, session, after, PAGE if limit is None else limit):
        found.append(each)
        size += each.size
        if len(found) == (limit or PAGE) or (limit is None and size >= PAGE_BYTES):
            break
    return found


def _from(tx: Tx, session: str, after: int, limit: int) -> Iterator[StoredEvent]:
    for row in tx.all(f"{_ROWS} AND seq > ? ORDER BY seq LIMIT ?", session, after, limit):
        if _sealed(session, *row):
            yield from (missing(session, seq, row[1]) for seq in range(after + 1, row[0]))
        elif row[0] != after + 1:
            # Its number may be what is damaged, so it says nothing of the log's length.
            continue
        yield _decoded(tx, session, *row)
        after = row[0]


def select_events(
    tx: Tx, session: str, types: Sequence[str], topics: Sequence[str], after: int = 0
) -> list[ev.Record]:
    """Reads the intact events of these types and notes of these topics, and decodes no others.

    A topic that ends in a dot stands for all that begin with it.
    """
    wanted, beginnings = _wanted(types, topics)
    rows = tx.all(f"{_ROWS} AND seq > ? AND ({wanted}) ORDER BY seq", session, after, *beginnings)
    found = (_decoded(tx, session, *row) for row in rows)
    return [each.record for each in found if not each.lost]


def in_effect(records: list[ev.Record]) -> list[ev.Record]:
    """Leaves out the records that undos have taken back. A redo takes back an undo likewise."""
    kept: list[ev.Record] = []
    last = None
    for record in reversed(records):
        if last is not None and (record.seq or 0) > last:
            continue
        if isinstance(record.event, ev.Rewound):
            last = record.event.to
        kept.append(record)
    return kept[::-1]


def select_latest(
    tx: Tx, sessions: Sequence[str], types: Sequence[str], topics: Sequence[str], count: int
) -> dict[str, list[ev.Record]]:
    """As `select_events`, for many sessions at once, among the last `count` events of each."""
    wanted, beginnings = _wanted(types, topics)
    found: dict[str, list[ev.Record]] = {}
    for first in range(0, len(sessions), PAGE):
        ids = sessions[first : first + PAGE]
        # A cross join keeps SQLite to this order, in which it reads only the end of each log.
        query = (
            "SELECT s.id, e.seq, e.at, e.body, e.checksum FROM sessions s CROSS JOIN events e "
            f"WHERE s.id IN ({', '.join('?' * len(ids))}) AND e.session = s.id "
            f"AND e.seq > s.seq - ? AND ({wanted}) ORDER BY s.id, e.seq"
        )
        for session, *row in tx.all(query, *ids, count, *beginnings):
            if not (event := _decoded(tx, session, *row)).lost:
                found.setdefault(session, []).append(event.record)
    return found


def _wanted(types: Sequence[str], topics: Sequence[str]) -> tuple[str, list[bytes]]:
    """Returns a condition that picks events by how they begin, and its parameters."""
    # An event's encoding begins with its type, and a note's goes on with its topic.
    names = (name if name.endswith(".") else f'{name}"' for name in topics)
    beginnings = [
        *(f'{{"type":"{name}"'.encode() for name in types),
        *(f'{{"type":"noted","topic":"{name}'.encode() for name in names),
    ]
    return " OR ".join(f"substr(body, 1, {len(each)}) = ?" for each in beginnings), beginnings


def missing(session: str, seq: int, at: float) -> StoredEvent:
    return _lost(session, seq, at, f"event {seq} is missing")


def _lost(session: str, seq: int, at: float, fault: str, type: str = "") -> StoredEvent:
    note = ev.Noted(LOST, type or None, f"The record is damaged here: {fault}.")
    return StoredEvent(ev.Record(session, seq, at, note), fault)


def _sealed(session: str, seq: Any, at: Any, body: Any, checksum: Any) -> bool:
    return isinstance(at, float) and is_intact(checksum, session, checksum_key(seq, at), body)


def _decoded(tx: Tx, session: str, seq: int, at: float, body: bytes, checksum: int) -> StoredEvent:
    if not _sealed(session, seq, at, body, checksum):
        fault = f"event {seq} is not as it was written"
        return _lost(session, seq, _time_before(tx, session, seq), fault, _type_in(body))
    body, whole = contents.expanded(tx, body)
    try:
        event = ev.decode_event(body)
    except GARBLED:
        return _lost(session, seq, at, f"event {seq} cannot be read", _type_in(body))
    if whole:
        return StoredEvent(ev.Record(session, seq, at, event), size=len(body))
    fault = f"a large content of event {seq} is not as it was written"
    if rest := _without_lost_contents(event):
        return StoredEvent(ev.Record(session, seq, at, rest), fault, len(body))
    return _lost(session, seq, at, fault, event.type)


def _time_before(tx: Tx, session: str, seq: int) -> float:
    """Finds a time for a damaged row, whose own can be any number."""
    before = tx.one(f"{_ROWS} AND seq < ? ORDER BY seq DESC LIMIT 1", session, seq)
    if before and _sealed(session, *before):
        return float(before[1])
    row = tx.one("SELECT created FROM sessions WHERE id = ?", session)
    return float(row[0]) if row else 0.0


def _type_in(body: object) -> str:
    """What a damaged body says that it is. It is a hint, and decides no effect."""
    words = body[:40].split(b'"') if isinstance(body, bytes) else []
    return words[3].decode(errors="replace") if len(words) > 3 else ""


def _without_lost_contents(event: ev.Event) -> ev.Event | None:
    """Returns the event without its damaged contents, where that is safe.

    Sessions share contents, so each has to go on without a damaged one wherever it can.
    """
    if isinstance(event, ev.ContextStarted):
        # No model has this name, so the next request starts a context anew.
        return ev.ContextStarted(model="", sections=event.sections)
    if isinstance(event, ev.Message | ev.ToolResult):
        images = tuple(image for image in event.images if image.data)
        return replace(event, text=event.text + PARTLY_LOST, images=images)
    return None
