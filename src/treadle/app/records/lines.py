"""A JSONL file as numbered lines, so that whatever is wrong with one can name it."""

import json
import re
from typing import Any, NamedTuple, TypeVar

import msgspec

from treadle.core.errors import UsageError

T = TypeVar("T")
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


def read_lines(data: bytes) -> list[Line]:
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"the file is over the limit of {MAX_FILE_BYTES:,} bytes")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise Damaged(data.count(b"\n", 0, error.start) + 1, "it is not UTF-8") from None
    numbered = enumerate(re.split(r"\r*\n|\r", text), 1)
    return [_line(number, line) for number, line in numbered if line.strip()]


def _line(number: int, text: str) -> Line:
    try:
        # JavaScript cuts text between the halves of a character, and only `json` reads those.
        whole = json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace")
        return Line(number, msgspec.json.decode(whole, type=dict[str, Any]))
    except json.JSONDecodeError as error:
        raise Damaged(number, f"it is not JSON (column {error.colno}: {error.msg})") from None
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise Damaged(number, f"it is not a JSON object ({error})") from None
