"""Linux: the proxy's sockets on a session's private loopback, and what it sees happen there.

The proxy itself stays in the machine's network. A socket belongs to the network that it was made
in, so a short-lived child joins the session's, makes one, and hands it back.
"""

import ctypes
import os
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from treadle.jobs.folder import COMMAND_LOCK
from treadle.jobs.processes import COMMAND_LOCK_FD

ADDRESSES = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
BACKLOG = 1024
SO_ATTACH_FILTER = 26
RST_ACK, SYN_ACK = 0x14, 0x12
LISTENING = "0A"
# As /proc/net/tcp and tcp6 spell the addresses that `localhost` reaches.
_REACHED = {
    "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", socket.inet_pton(family, text)))
    for family, texts in {
        socket.AF_INET: ("127.0.0.1", "0.0.0.0"),
        socket.AF_INET6: ("::1", "::", "::ffff:127.0.0.1"),
    }.items()
    for text in texts
}
_libc = ctypes.CDLL(None, use_errno=True)


class Loopback:
    def __init__(self, holder: int) -> None:
        self._holder = Path(f"/proc/{holder}")
        self._namespaces = [os.open(self._holder / "ns" / n, os.O_RDONLY) for n in ("user", "net")]

    def listen(self, port: int, family: socket.AddressFamily = socket.AF_INET) -> socket.socket:
        address = (ADDRESSES[family], port)
        return self._inside(partial(socket.create_server, address, family=family, backlog=BACKLOG))

    def connect(self, address: str, port: int) -> socket.socket:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        made = self._inside(partial(socket.socket, family))
        try:
            made.connect((address, port))
        except OSError:
            made.close()
            raise
        return made

    def watchers(self) -> list[socket.socket]:
        """Makes sockets that get a copy of each answer to a connection attempt, on no port."""
        made = []
        for family in ADDRESSES:
            with suppress(OSError):
                made.append(self._inside(partial(_watcher, family)))
        return made

    def job_of(self, client: socket.socket) -> str | None:
        """Finds the key of the job at the other end of a connection to one of these sockets."""
        with suppress(OSError):
            ports = (client.getpeername()[1], client.getsockname()[1])
            rows = (row for row in _rows(self._holder) if (_port(row[1]), _port(row[2])) == ports)
            names = {f"socket:[{row[9]}]" for row in rows}
            for process in Path("/proc").glob("[0-9]*"):
                with suppress(OSError):
                    if (process / "ns/net").samefile(self._holder / "ns/net") and any(
                        os.readlink(each) in names for each in (process / "fd").iterdir()
                    ):
                        return _job_around(process)
        return None

    def _inside(self, make: Callable[[], socket.socket]) -> socket.socket:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                if (child := os.fork()) == 0:
                    try:
                        if not any(_libc.setns(each, 0) for each in self._namespaces):
                            made = make()
                            socket.send_fds(theirs, [b"."], [made.fileno()])
                            os._exit(0)
                    finally:
                        os._exit(1)
            if os.waitpid(child, 0)[1]:
                raise OSError("no such socket can be made on the session's loopback")
            return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])


def answers(watcher: socket.socket) -> Iterator[tuple[int, bool]]:
    """Yields each new attempt on `localhost`: the port, and whether it was refused."""
    with suppress(BlockingIOError):
        while True:
            packet, (address, *_) = watcher.recvfrom(128, socket.MSG_DONTWAIT)
            start = 4 * (packet[0] & 0xF) if watcher.family == socket.AF_INET else 0
            port, sequence, flags = struct.unpack_from("!H2xI5xB", packet, start)
            # The reset of a connection that was open has a sequence number.
            if address == ADDRESSES[watcher.family] and (flags == SYN_ACK or sequence == 0):
                yield port, flags == RST_ACK


def served_ports() -> set[int]:
    """Lists the ports at which something listens on the machine's own `localhost`."""
    rows = (row for row in _rows(Path("/proc/self")) if row[3] == LISTENING)
    return {_port(row[1]) for row in rows if row[1].partition(":")[0] in _REACHED}


def _watcher(family: socket.AddressFamily) -> socket.socket:
    # Classic BPF. An IPv4 packet comes with its IP header, and an IPv6 packet without.
    find_tcp_header = (0xB1 if family == socket.AF_INET else 0x01, 0, 0, 0)
    load_flags = (0x50, 0, 0, 13)
    compare = [(0x15, 1, 0, RST_ACK), (0x15, 0, 1, SYN_ACK)]
    keep, drop = (0x06, 0, 0, 128), (0x06, 0, 0, 0)
    program = [find_tcp_header, load_flags, *compare, keep, drop]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    watcher = socket.socket(family, socket.SOCK_RAW, socket.IPPROTO_TCP)
    described = struct.pack("HP", len(program), ctypes.addressof(code))
    watcher.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, described)
    return watcher


def _job_around(process: Path) -> str:
    """Finds a process's job by its lock, in an ancestor if that closed it for its children."""
    while True:
        with suppress(OSError):
            lock = (process / "fd" / str(COMMAND_LOCK_FD)).readlink()
            if lock.name == COMMAND_LOCK:
                return lock.parent.name
        parent = (process / "stat").read_bytes().rpartition(b")")[2].split()[1]
        process = process.with_name(parent.decode())


def _rows(process: Path) -> Iterator[list[str]]:
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError):
            yield from map(str.split, (process / "net" / table).read_text().splitlines()[1:])


def _port(endpoint: str) -> int:
    return int(endpoint.rpartition(":")[2], 16)
