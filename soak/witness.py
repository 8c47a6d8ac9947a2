"""A server on loopback that hears of every effect, as a user's database would.

A confined command can write nothing that undo or a deleted worktree could not take away. What it
has told the witness stays.
"""

import socketserver
import threading
import time
from contextlib import suppress
from typing import Self

# The command waits for this long, so that a kill can come between its effect and the record of it.
PAUSE_SECONDS = 0.15
CLIENT = 'exec 3<>/dev/tcp/127.0.0.1/{port} && echo "$1" >&3 && read -r -u 3\n'


class Witness(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, heard: list[str]) -> None:
        super().__init__(("127.0.0.1", 0), _Listener)
        self.heard, self.port = heard, self.server_address[1]

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()

    @property
    def client(self) -> str:
        """A script for bash that reports its argument, and fails unless that was heard."""
        return CLIENT.format(port=self.port)


class _Listener(socketserver.StreamRequestHandler):
    server: Witness

    def handle(self) -> None:
        with suppress(ConnectionError):
            if line := self.rfile.readline().decode().strip():
                self.server.heard.append(line)
                time.sleep(PAUSE_SECONDS)
                self.wfile.write(b"heard\n")
