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
        lines = piece.splitlines()
        unfinished = lines.pop() if lines and not piece.endswith((b"\n", b"\r")) else b""
        if lines:
            lines[0] = self._take_line() + lines[0]
        self._line += unfinished
        events = self._events_ended_by(lines)
        if len(self._line) + len(self._data) > MAX_EVENT_BYTES:
            raise ModelError("transient", f"an event is over {MAX_EVENT_BYTES // 2**20} MB long")
        return events

    def close(self) -> list[str]:
        """The last event, from a server that leaves out the blank line after it."""
        return self._events_ended_by([self._take_line(), b""])

    def _take_line(self) -> bytes:
        line = bytes(self._line)
        self._line.clear()
        return line

    def _events_ended_by(self, lines: list[bytes]) -> list[str]:
        events = []
        for marked in lines:
            line = marked.removeprefix(BOM_UTF8)
            if line[:5] == b"data:":
                self._data += line[5:] + b"\n"
            elif self._data and not line:
                if data := self._data.decode("utf-8", "replace").strip():
                    events.append(data)
                self._data.clear()
        return events
