"""The runner's end of a kernel's socket. A cell can write anything to it, so all is checked."""

import asyncio
import os
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from treadle.jobs.job import Job

# As in program/, which a runner does not import.
SOCKET = "socket"
MAX_LINE_BYTES = 129 << 20
MAX_FINAL_BYTES = 16_000_000

Count = Annotated[int, Meta(ge=1, le=10**9)]


class CellRequest(Struct, tag="request"):
    cell: str
    number: Count
    # How many times the cell has sent this very body.
    occurrence: Count
    body: Raw


class FinalAnswer(Struct):
    text: Annotated[str, Meta(max_length=MAX_FINAL_BYTES)]
    is_json: bool


class CellResult(Struct, tag="result"):
    cell: str
    text: str
    is_error: bool = False
    images: list[bytes] = []
    variables: str | None = None
    final: FinalAnswer | None = None


class Busy(Struct, tag="busy"):
    """The kernel still runs a cell that no call waits for."""

    cell: str


_decoder: msgspec.json.Decoder[CellRequest | CellResult | Busy]
_decoder = msgspec.json.Decoder(CellRequest | CellResult | Busy)


class KernelGone(Exception):
    """The kernel has ended, or is of no more use."""


class Wire:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, job: Job
    ) -> None:
        self._reader, self._writer = reader, writer
        self._unsent: list[bytes] = []
        # A process that a cell has forked can hold the socket open after the kernel's death.
        self._watcher = asyncio.create_task(job.wait())
        self._watcher.add_done_callback(lambda _: writer.transport.abort())

    @classmethod
    async def connect(cls, folder: Path, job: Job) -> "Wire":
        if not await job.wait_printed(f"listening {job.key}\n"):
            raise KernelGone
        try:
            with _short_address(folder / SOCKET) as address:
                return cls(*await asyncio.open_unix_connection(address, limit=MAX_LINE_BYTES), job)
        except OSError:
            raise KernelGone from None

    def send(self, type: str, **fields: Any) -> None:
        # The answers of one commit go together, and wake the kernel once.
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent.append(msgspec.json.encode({"type": type, **fields}) + b"\n")

    async def receive(self, cell: str) -> CellRequest | CellResult:
        while True:
            try:
                message = _decoder.decode(await self._reader.readline())
            except (OSError, ValueError, RecursionError, msgspec.DecodeError):
                raise KernelGone from None
            if isinstance(message, Busy):
                raise KernelGone
            if message.cell == cell:
                return message

    def close(self) -> None:
        self._flush()
        self._writer.transport.abort()
        self._watcher.cancel()

    def _flush(self) -> None:
        lines, self._unsent = self._unsent, []
        if not self._writer.is_closing():
            self._writer.write(b"".join(lines))


@contextmanager
def _short_address(path: Path) -> Iterator[str]:
    """Yields a short address for a socket, since one holds about 100 bytes.

    It follows no link at the socket's path, which could lead anywhere.
    """
    if sys.platform == "linux":
        descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        try:
            _check_is_socket(os.fstat(descriptor))
            yield f"/proc/self/fd/{descriptor}"
        finally:
            os.close(descriptor)
    else:
        with tempfile.TemporaryDirectory(dir="/tmp") as short:
            _check_is_socket(path.lstat())
            os.symlink(path, f"{short}/{SOCKET}")
            yield f"{short}/{SOCKET}"


def _check_is_socket(status: os.stat_result) -> None:
    if not stat.S_ISSOCK(status.st_mode):
        raise KernelGone
