"""Reading from a terminal, and writing to one, that may go away at any moment."""

import codecs
import os
import select
import signal
from contextlib import suppress
from typing import Any, TextIO

from textual import events
from textual._xterm_parser import XTermParser
from textual.drivers.linux_driver import LinuxDriver

PASTE_START, PASTE_END = b"\x1b[200~", b"\x1b[201~"
POLL_SECONDS = 0.05
READ_BYTES = 65_536


class Driver(LinuxDriver):
    """Textual's own spins at the end of input, dies of a byte that is not UTF-8, and parses a
    paste a character at a time, obeying the escape codes in it."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._file: Any = _Forgiving(self._file)

    def run_input_thread(self) -> None:
        parser, unread = XTermParser(), b""
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        try:
            while not self.exit_event.is_set():
                typed, pasting, unread = (unread or self._read()).partition(PASTE_START)
                for message in parser.feed(text) if (text := decode(typed)) else parser.tick():
                    self.process_message(message)
                if pasting:
                    pasted, unread = self._rest_of_paste(unread)
                    self.process_message(events.Paste(pasted.decode(errors="replace")))
        except (EOFError, OSError):
            # The system tells only the session's leader, which need not pass it on.
            os.kill(os.getpid(), signal.SIGHUP)

    def _rest_of_paste(self, begun: bytes) -> tuple[bytearray, bytes]:
        """The paste, and what was read after it."""
        data, searched = bytearray(begun), 0
        while data.find(PASTE_END, searched) < 0 and not self.exit_event.is_set():
            searched = max(0, len(data) - len(PASTE_END))
            data += self._read()
        pasted, _, after = data.partition(PASTE_END)
        return pasted, bytes(after)

    def _read(self) -> bytes:
        """Nothing, if nothing comes soon."""
        if not select.select([self.fileno], [], [], POLL_SECONDS)[0]:
            return b""
        if data := os.read(self.fileno, READ_BYTES):
            return data
        raise EOFError


class _Forgiving:
    """A failed write would end Textual's writer thread, whose full queue then blocks the loop."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.fileno = file.fileno

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._file.write(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._file.flush()
