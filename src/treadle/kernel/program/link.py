"""The kernel's end of the socket. Runners come and go, and a cell notices nothing.

Each message is a line of JSON. A request is numbered and kept until it is answered, and a result
is kept until the next cell comes. A runner that names the cell again is sent them again.
"""

from __future__ import annotations

import json
import socket
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

SOCKET = "socket"
MAX_MESSAGE_BYTES = 128 << 20

Message = dict[str, Any]
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)


class CallError(Exception):
    """A call of a model, an agent or a tool has failed."""


def encode(message: object) -> bytes:
    text = _ENCODER.encode(message)
    line = text.encode(errors="replace") + b"\n"
    if len(line) > MAX_MESSAGE_BYTES:
        raise ValueError(f"one call can carry {MAX_MESSAGE_BYTES:,} bytes at most")
    return line


class RunnerLink:
    def __init__(self, interrupt: Callable[[], None]) -> None:
        # The cells to run. None asks the kernel to leave.
        self.orders: SimpleQueue[Message | None] = SimpleQueue()
        self.cell = ""
        self.result: Message | None = None
        self.pending: dict[int, tuple[bytes, SimpleQueue[Message]]] = {}
        # How many requests the cell has made.
        self.count = 0
        self._seen: Counter[int] = Counter()
        self._interrupt = interrupt
        self._lock = threading.Lock()
        # A thread of its own does the writing, so that an interrupt never cuts a line in two.
        self._outbox: SimpleQueue[bytes] | None = None
        self._listener = socket.socket(socket.AF_UNIX)
        # The name is relative, because the folder's path may be too long for an address.
        self._listener.bind(SOCKET)
        self._listener.listen()

    def open(self) -> None:
        threading.Thread(target=self._accept, daemon=True).start()

    def ask(self, kind: str, arguments: Message, replies: SimpleQueue[Message]) -> int:
        """Sends a request and returns its number. The reply is put in `replies`."""
        body = encode({"kind": kind, **arguments})[:-1]
        digest = hash(body)
        with self._lock:
            if self.result is not None or not self.cell:
                raise CallError("this can be called only while a cell runs")
            self.count += 1
            self._seen[digest] += 1
            line = b'{"type":"request","cell":"%b","number":%d,"occurrence":%d,"body":%b}\n'
            line %= (self.cell.encode(), self.count, self._seen[digest], body)
            self.pending[self.count] = (line, replies)
            self._send(line)
            return self.count

    def forget(self, number: int) -> None:
        with self._lock:
            self.pending.pop(number, None)

    def finish(self, result: Message) -> None:
        with self._lock:
            self._finish(result)

    def _finish(self, result: Message) -> None:
        self.result = {"type": "result", "cell": self.cell, **result}
        for number, (_, replies) in self.pending.items():
            replies.put({"number": number, "text": "the cell has ended", "is_error": True})
        self.pending.clear()
        self._send(encode(self.result))

    def _send(self, line: bytes) -> None:
        if self._outbox:
            self._outbox.put(line)

    def _accept(self) -> None:
        while True:
            connection, _ = self._listener.accept()
            outbox: SimpleQueue[bytes] = SimpleQueue()
            threading.Thread(target=_write, args=(connection, outbox), daemon=True).start()
            threading.Thread(target=self._read, args=(connection, outbox), daemon=True).start()

    def _read(self, connection: socket.socket, outbox: SimpleQueue[bytes]) -> None:
        # A runner that is killed may leave half a line.
        with suppress(OSError, ValueError), connection.makefile("rb") as lines:
            for line in lines:
                message = json.loads(line)
                with self._lock:
                    self._outbox = outbox
                    self._handle(message)
        with self._lock:
            if self._outbox is outbox:
                self._outbox = None
        outbox.put(b"")

    def _handle(self, message: Message) -> None:
        kind, busy = message["type"], bool(self.cell) and self.result is None
        if kind == "quit":
            self._interrupt()
            self.orders.put(None)
        elif message["cell"] != self.cell:
            if busy:
                self._send(encode({"type": "busy", "cell": message["cell"]}))
            elif kind != "reply":
                self._begin(message)
        elif self.result is not None:
            self._send(encode(self.result))
        elif kind == "interrupt":
            self._interrupt()
        elif kind == "run":
            for line, _ in self.pending.values():
                self._send(line)
        elif waiting := self.pending.pop(message["number"], None):
            waiting[1].put(message)

    def _begin(self, message: Message) -> None:
        self.cell, self.result, self.count = message["cell"], None, 0
        self._seen.clear()
        if message["type"] == "run":
            self.orders.put(message)
        else:
            self._finish({"text": "The cell was stopped before it began.", "is_error": True})


def _write(connection: socket.socket, outbox: SimpleQueue[bytes]) -> None:
    with connection, suppress(OSError):
        lines = [b"\n"]
        while all(lines):
            lines = [outbox.get(), *(outbox.get() for _ in range(outbox.qsize()))]
            connection.sendall(b"".join(lines))
