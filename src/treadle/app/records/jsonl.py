"""Our own file format. Every version that was ever written has to stay readable.

The first line is a `Header`. Each other line is an event, as `treadle show --json` prints it.
"""

from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct

from treadle.app.records.lines import Damaged, Line
from treadle.core import events as ev
from treadle.core.errors import UsageError
from treadle.store.sessions import CHILD_MARK

TYPE = "treadle"
VERSION = 1
# The year 5138. A later time cannot be shown as a date.
Time = Annotated[float, Meta(ge=0, le=1e11)]


class Log(NamedTuple):
    """A session outside the store. In a list of them the root is first, and parents come early."""

    id: str
    title: str
    records: list[ev.Record]
    # For one that was read from a file, the line of each record.
    lines: Sequence[int] = ()


class Listed(Struct):
    id: Annotated[str, Meta(pattern=r"\A[\w.~-]{1,500}\Z")]
    title: str
    # With this count, a file that was cut between two lines is known to be cut.
    events: Annotated[int, Meta(ge=1)]


class Header(Struct, tag=TYPE):
    version: Annotated[int, Meta(ge=1)]
    sessions: Annotated[list[Listed], Meta(min_length=1)]


class Place(Struct):
    session: str
    seq: int
    at: Time


def write(logs: Sequence[Log]) -> Iterator[bytes]:
    listed = [Listed(log.id, log.title, len(log.records)) for log in logs]
    yield msgspec.json.encode(Header(VERSION, listed)) + b"\n"
    for log in logs:
        for record in log.records:
            yield msgspec.json.encode(record.to_dict()) + b"\n"


def read(lines: Sequence[Line]) -> list[Log]:
    listed = _header(lines[0]).sessions
    records: dict[str, list[ev.Record]] = {each.id: [] for each in listed}
    numbers: dict[str, list[int]] = {each.id: [] for each in listed}
    for line in lines[1:]:
        record = _record(line)
        if (earlier := records.get(record.session)) is None:
            raise Damaged(line.number, f"the first line lists no session {record.session!r}")
        if record.seq != len(earlier) + 1:
            raise Damaged(line.number, f"it is event {record.seq}, and {len(earlier) + 1} is due")
        earlier.append(record)
        numbers[record.session].append(line.number)
    for each in listed:
        if (count := len(records[each.id])) != each.events:
            fault = f"the file ends with {count} events of {each.id}, and should have {each.events}"
            raise Damaged(lines[-1].number, fault)
    return [Log(each.id, each.title, records[each.id], numbers[each.id]) for each in listed]


def _header(line: Line) -> Header:
    if isinstance(version := line.fields.get("version"), int) and version > VERSION:
        raise UsageError(
            f"the file has format {version}, and this Treadle reads formats up to {VERSION}",
            "Upgrade Treadle.",
        )
    header = line.read(Header)
    known = {header.sessions[0].id}
    for child in header.sessions[1:]:
        if child.id in known or child.id.rpartition(CHILD_MARK)[0] not in known:
            raise Damaged(line.number, f"{child.id} is repeated, or is no child of those before it")
        known.add(child.id)
    return header


def _record(line: Line) -> ev.Record:
    place = line.read(Place)
    fields = {k: v for k, v in line.fields.items() if k not in Place.__struct_fields__}
    try:
        event = ev.decode_event(msgspec.json.encode(fields))
    except (msgspec.DecodeError, RecursionError) as error:
        raise Damaged(line.number, str(error)) from None
    return ev.Record(place.session, place.seq, place.at, event)
