"""A job's output file, which keeps the head and the tail of any amount of output.

When the file is full it is replaced by its head, a line that counts what is left out, and its
tail. Offsets count the bytes that the command wrote, so they hold across a replacement.
"""

import os
from binascii import crc32
from contextlib import suppress

from treadle.jobs.folder import KEEPER_LOCK, OUTPUT, OUTPUT_SUM, STATUS, create

MAX_KEPT_BYTES = 10_000_000
HEAD_BYTES = 1_000_000
TAIL_BYTES = 1_000_000
MAX_GAP_LINE = 400
# Kept in memory while the disk is full.
MAX_HELD_BYTES = 1_000_000


def _gap_prefix(folder: str) -> bytes:
    # It names the job, so that a command may print another job's output file.
    return f"\n[Bytes left out here by job {os.path.basename(folder)}: ".encode()


class Writer:
    def __init__(self, folder: str, descriptor: int) -> None:
        self._folder = folder
        self._descriptor = descriptor
        self._size = 0
        self._written = 0
        self._checksum = 0
        self._given_up = False
        # What waits for room on the disk.
        self.held = b""
        # Why the file lacks some of the output. The command goes on regardless.
        self.failure = ""

    def write(self, data: bytes) -> None:
        """Adds `data` after what is held. With no data, it only tries that again."""
        if self._given_up:
            return
        self.held += data
        try:
            while self.held:
                if self._size >= MAX_KEPT_BYTES:
                    self._drop_middle()
                count = os.write(self._descriptor, self.held[: MAX_KEPT_BYTES - self._size])
                self._checksum = crc32(self.held[:count], self._checksum)
                self._size += count
                self._written += count
                self.held = self.held[count:]
            self.failure = ""
        except OSError as error:
            self.failure = str(error.strerror)
            if len(self.held) > MAX_HELD_BYTES or self._size >= MAX_KEPT_BYTES:
                self._given_up, self.held = True, b""

    def close(self) -> None:
        os.close(self._descriptor)

    def seal(self) -> None:
        """Syncs the output so far, and records it for `damage`."""
        with suppress(OSError):
            if self._size:
                os.fsync(self._descriptor)
            # A link needs no block, so a full disk has room for it.
            said = f"{self._written} {self._size} {self._checksum}"
            os.symlink(said, f"{self._folder}/{OUTPUT_SUM}")

    def _drop_middle(self) -> None:
        head = os.pread(self._descriptor, HEAD_BYTES, 0)
        gap = _gap_prefix(self._folder) + b"%d]\n" % (self._written - HEAD_BYTES - TAIL_BYTES)
        tail = os.pread(self._descriptor, TAIL_BYTES, self._size - TAIL_BYTES)
        path = f"{self._folder}/{OUTPUT}"
        shorter = create(f"{path}.new")
        with open(shorter, "wb", closefd=False) as file:
            size = file.write(head + gap + tail)
        os.rename(f"{path}.new", path)
        self.close()
        self._size = size
        self._descriptor, self._checksum = shorter, crc32(head + gap + tail)


def damage(folder: str) -> str:
    """Says what has happened to the output since the command's ending, if anything."""
    try:
        written, size, checksum = map(int, os.readlink(f"{folder}/{OUTPUT_SUM}").split())
    except (OSError, ValueError):
        # An output that was never sealed can only be missed as a whole.
        ran = os.path.exists(f"{folder}/{STATUS}") and os.path.exists(f"{folder}/{KEEPER_LOCK}")
        return "its file is gone" if ran and not os.path.exists(f"{folder}/{OUTPUT}") else ""
    try:
        with open(f"{folder}/{OUTPUT}", "rb") as file:
            dropped, gap_size = _gap(folder, file.fileno())
            kept = file.read(size)
    except FileNotFoundError:
        return f"its file of {written:,} bytes is gone" if written else ""
    # What the command left running can have filled the file since, and had it replaced.
    if crc32(kept) == checksum or dropped - gap_size > written - size:
        return ""
    if len(kept) < size:
        return f"only {len(kept):,} of its {size:,} bytes are left"
    return "its file was changed"


def read(folder: str, offset: int, max_bytes: int) -> tuple[int, bytes]:
    """Reads the first unbroken stretch that is kept from `offset` on. Returns its start too.

    A negative offset counts from the end.
    """
    with suppress(FileNotFoundError), open(f"{folder}/{OUTPUT}", "rb", buffering=0) as file:
        descriptor = file.fileno()
        dropped, gap_size = _gap(folder, descriptor)
        tail_start = HEAD_BYTES + dropped if dropped else 0
        if offset < 0:
            total = os.fstat(descriptor).st_size - gap_size + dropped
            offset = max(total + offset, tail_start)
        if dropped and offset < HEAD_BYTES:
            return offset, os.pread(descriptor, min(max_bytes, HEAD_BYTES - offset), offset)
        offset = max(offset, tail_start)
        return offset, os.pread(descriptor, max_bytes, offset - dropped + gap_size)
    return max(offset, 0), b""


def _gap(folder: str, descriptor: int) -> tuple[int, int]:
    """Returns how many bytes are left out, and the size of the line that says so."""
    prefix = _gap_prefix(folder)
    line = os.pread(descriptor, MAX_GAP_LINE, HEAD_BYTES)
    count, end, _ = line.removeprefix(prefix).partition(b"]\n")
    if line.startswith(prefix) and count.isdigit():
        return int(count), len(prefix + count + end)
    return 0, 0
