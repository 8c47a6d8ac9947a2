"""Server-sent events, read from bytes that arrive in pieces of any size."""

from codecs import BOM_UTF8

from treadle.core.errors import ModelError

MAX_EVENT_BYTES = 32 * 2**20


class EventReader:
    """Gives each event's data. Every API repeats an event's name inside its data."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()
        self._after_cr = False

    def feed(self, piece: bytes) -> list[str]:
        if self._after_cr:
            piece = piece.removeprefix(b"\n")
        self._after_cr = piece.endswith(b"\r")
        events = []
        for segment in piece.splitlines(keepends=True):
            self._line += segment
            if segment.endswith((b"\n", b"\r")):
                events += self._end_line()
        if len(self._line) + len(self._data) > MAX_EVENT_BYTES:
            raise ModelError("transient", f"an event is over {MAX_EVENT_BYTES // 2**20} MB long")
        return events

    def close(self) -> list[str]:
        """The last event, from a server that leaves out the blank line after it."""
        return self._end_line() + self._end_line()

    def _end_line(self) -> list[str]:
        line = self._line.rstrip(b"\r\n").removeprefix(BOM_UTF8)
        self._line.clear()
        if line.startswith(b"data:"):
            self._data += line[5:] + b"\n"
        if line:
            return []
        data = self._data.decode(errors="replace").strip()
        self._data.clear()
        return [data] if data else []
