"""Reads any JSONL file as numbered lines, and reads and writes our own format.

Every version of that format has to stay readable. The first line is a `Header`. Each other line
is an event, as `treadle show --json` prints it.
Since version 2, an image that an earlier line holds has its `sha256` in place of its `data`.
"""

import hashlib
import io
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import IO, Annotated, Any, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct

from treadle.core import events as ev
from treadle.core.content import Image
from treadle.core.errors import UsageError
from treadle.store.sessions import CHILD_MARK

T = TypeVar("T")
TYPE = "treadle"
VERSION = 2
MAX_BLANK_LINES = 1_000_000
# The year 5138. A later time cannot be shown as a date.
Time = Annotated[float, Meta(ge=0, le=1e11)]


class DamagedLine(UsageError):
    def __init__(self, line: int, fault: str) -> None:
        super().__init__(
            f"line {line} is damaged: {fault}", "Nothing was imported. Mend it, or copy it anew."
        )


class JsonLine(NamedTuple):
    number: int
    fields: dict[str, Any]

    def read(self, shape: type[T]) -> T:
        try:
            return msgspec.convert(self.fields, shape)
        except (msgspec.ValidationError, RecursionError) as error:
            raise DamagedLine(self.number, str(error)) from None


def read_lines(file: IO[bytes]) -> Iterator[JsonLine]:
    """Reads the lines from the file's beginning, and leaves it open."""
    file.seek(0)
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    text = io.TextIOWrapper(file, encoding, errors="surrogateescape")
    blanks = count(1)
    try:
        for number in count(1):
            try:
                line = text.readline()
                encoded = line.encode()
            except UnicodeError:
                raise DamagedLine(number, "it is not UTF-8") from None
            if not line:
                return
            if not line.isspace():
                yield _line(number, encoded)
            elif next(blanks) > MAX_BLANK_LINES:
                raise UsageError(f"it has over {MAX_BLANK_LINES:,} blank lines", "Remove them.")
    finally:
        if not file.closed:
            text.detach()


def _line(number: int, text: bytes) -> JsonLine:
    with suppress(msgspec.DecodeError, RecursionError):
        return JsonLine(number, msgspec.json.decode(text, type=dict[str, Any]))
    if not text.lstrip().startswith(b"{"):
        raise DamagedLine(number, "it is not a JSON object")
    try:
        # JavaScript cuts text between the halves of a character, and only `json` reads those.
        value = json.loads(text.decode().rstrip("\n"))
        whole = json.dumps(value, ensure_ascii=False).encode(errors="replace")
        return JsonLine(number, msgspec.json.decode(whole, type=dict[str, Any]))
    except json.JSONDecodeError as error:
        raise DamagedLine(number, f"it is not JSON (column {error.colno}: {error.msg})") from None
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise DamagedLine(number, f"it is not a JSON object ({error})") from None


class Outline(NamedTuple):
    """An exported session. In a list of them the root is first, and parents come early."""

    id: str
    title: str
    events: int
    steps: int
    began: float


class ListedSession(Struct):
    id: Annotated[str, Meta(pattern=r"\A[\w.~-]{1,500}\Z")]
    title: str
    # With this count, a file that was cut between two lines is known to be cut.
    events: Annotated[int, Meta(ge=1)]


class SessionFile(NamedTuple):
    """A file to import, whichever agent wrote it."""

    # The root is first, and parents come early.
    sessions: list[ListedSession]
    # Goes through the file anew, and gives each record with the number of its line.
    records: Callable[[], Iterator[tuple[int, ev.Record]]]


class Header(Struct, tag=TYPE):
    version: Annotated[int, Meta(ge=1)]
    sessions: Annotated[list[ListedSession], Meta(min_length=1)]


class Position(Struct):
    session: str
    seq: int
    at: Time


class JsonlWriter:
    def __init__(self) -> None:
        self._written: set[str] = set()

    def body(self, records: Iterable[ev.Record]) -> Iterator[bytes]:
        for record in records:
            fields = record.to_dict()
            for image in _images_in(fields):
                if (digest := _digest(msgspec.convert(image["data"], bytes))) in self._written:
                    del image["data"]
                    image["sha256"] = digest
                self._written.add(digest)
            yield msgspec.json.encode(fields) + b"\n"

    def frame(self, outlines: Sequence[Outline]) -> list[bytes]:
        listed = [ListedSession(each.id, each.title, each.events) for each in outlines]
        return [msgspec.json.encode(Header(VERSION, listed)) + b"\n", *[b""] * len(outlines)]


class JsonlReader:
    def __init__(self, first: JsonLine, scratch: IO[bytes]) -> None:
        """`scratch` is an empty file, for the images that later lines may refer to."""
        self.listed = _header(first).sessions
        self._scratch = scratch
        self._images: dict[str, tuple[int, int]] = {}

    def records(self, lines: Iterator[JsonLine]) -> Iterator[tuple[int, ev.Record]]:
        """Yields each record with the number of its line. `lines` begins with the header."""
        counts, line = {each.id: 0 for each in self.listed}, next(lines)
        for line in lines:
            record = _record(self._with_images(line))
            if (earlier := counts.get(record.session)) is None:
                fault = f"the first line lists no session {record.session!r}"
                raise DamagedLine(line.number, fault)
            if record.seq != earlier + 1:
                fault = f"it is event {record.seq}, and {earlier + 1} is due"
                raise DamagedLine(line.number, fault)
            counts[record.session] += 1
            yield line.number, record
        for each in self.listed:
            if (found := counts[each.id]) != each.events:
                fault = f"the file ends with {found} events of {each.id}"
                raise DamagedLine(line.number, f"{fault}, and should have {each.events}")

    def _with_images(self, line: JsonLine) -> JsonLine:
        for image in _images_in(line.fields):
            if "data" in image:
                self._keep(JsonLine(line.number, image).read(Image).data)
            elif span := self._images.get(str(image.get("sha256"))):
                self._scratch.seek(span[0])
                image["data"] = self._scratch.read(span[1])
            else:
                raise DamagedLine(line.number, "it has an image that no line before it holds")
        return line

    def _keep(self, data: bytes) -> None:
        if (digest := _digest(data)) not in self._images:
            self._images[digest] = self._scratch.seek(0, os.SEEK_END), len(data)
            self._scratch.write(data)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _images_in(fields: dict[str, Any]) -> list[dict[str, Any]]:
    def objects(holder: dict[str, Any], name: str) -> list[dict[str, Any]]:
        items = holder.get(name)
        listed = items if isinstance(items, list | tuple) else ()
        return [item for item in listed if isinstance(item, dict)]

    if fields.get("type") in ("rewound", "adopted"):
        return [image for turn in objects(fields, "turns") for image in objects(turn, "images")]
    return objects(fields, "images") if fields.get("type") in ("message", "tool_result") else []


def _header(line: JsonLine) -> Header:
    if isinstance(version := line.fields.get("version"), int) and version > VERSION:
        raise UsageError(
            f"the file has format {version}, and this Treadle reads formats up to {VERSION}",
            "Upgrade Treadle.",
        )
    header = line.read(Header)
    known = {header.sessions[0].id}
    for child in header.sessions[1:]:
        if child.id in known or child.id.rpartition(CHILD_MARK)[0] not in known:
            fault = f"{child.id} is repeated, or is no child of those before it"
            raise DamagedLine(line.number, fault)
        known.add(child.id)
    return header


def _record(line: JsonLine) -> ev.Record:
    position = line.read(Position)
    fields = {k: v for k, v in line.fields.items() if k not in Position.__struct_fields__}
    try:
        event = ev.decode_event(msgspec.json.encode(fields))
    except (msgspec.DecodeError, RecursionError) as error:
        raise DamagedLine(line.number, str(error)) from None
    return ev.Record(position.session, position.seq, position.at, event)
