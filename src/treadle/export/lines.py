"""A JSONL file as numbered lines, so that whatever is wrong with one can name it."""

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import IO, Any, NamedTuple, TypeVar

import msgspec

from treadle.core.errors import UsageError

T = TypeVar("T")
# Of another agent's file, which is read whole. Ours are read line by line, and have no limit.
MAX_FILE_BYTES = 256_000_000


class Damaged(UsageError):
    def __init__(self, line: int, fault: str) -> None:
        super().__init__(
            f"line {line} is damaged: {fault}", "Nothing was imported. Mend it, or copy it anew."
        )


class Line(NamedTuple):
    number: int
    fields: dict[str, Any]

    def read(self, shape: type[T]) -> T:
        try:
            return msgspec.convert(self.fields, shape)
        except (msgspec.ValidationError, RecursionError) as error:
            raise Damaged(self.number, str(error)) from None


def read_lines(file: IO[bytes]) -> Iterator[Line]:
    """From the file's beginning. It leaves the file open."""
    file.seek(0)
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    text = io.TextIOWrapper(file, encoding, errors="surrogateescape")
    try:
        for number in count(1):
            try:
                line = text.readline()
                encoded = line.encode()
            except UnicodeError:
                raise Damaged(number, "it is not UTF-8") from None
            if not line:
                return
            if not line.isspace():
                yield _line(number, encoded)
    finally:
        if not file.closed:
            text.detach()


def _line(number: int, text: bytes) -> Line:
    with suppress(msgspec.DecodeError, RecursionError):
        return Line(number, msgspec.json.decode(text, type=dict[str, Any]))
    try:
        # JavaScript cuts text between the halves of a character, and only `json` reads those.
        whole = json.dumps(json.loads(text.decode().rstrip("\n")), ensure_ascii=False).encode(
            errors="replace"
        )
        return Line(number, msgspec.json.decode(whole, type=dict[str, Any]))
    except json.JSONDecodeError as error:
        raise Damaged(number, f"it is not JSON (column {error.colno}: {error.msg})") from None
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise Damaged(number, f"it is not a JSON object ({error})") from None
