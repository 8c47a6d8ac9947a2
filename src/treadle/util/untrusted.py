"""Reads and writes in a folder that confined commands can write, following none of their links."""

import os
import stat
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
MAX_READ_BYTES = 1_000_000_000


class UntrustedFolder(Struct, frozen=True):
    """Names are relative to `top`, which commands cannot replace. Only regular files count."""

    top: Path

    def files(self, under: str = "", but: Container[str] = ()) -> dict[str, os.stat_result]:
        found = {}
        with suppress(OSError), self._entered(under.split("/") if under else []) as start:
            for folder, inner, names, fd in os.fwalk(dir_fd=start):
                prefix = os.path.normpath(os.path.join(under, folder)) + "/"
                prefix = prefix.removeprefix("./")
                inner[:] = [name for name in inner if prefix + name not in but]
                for name in names:
                    with suppress(OSError):
                        facts = os.stat(name, dir_fd=fd, follow_symlinks=False)
                        if stat.S_ISREG(facts.st_mode) and prefix + name not in but:
                            found[prefix + name] = facts
        return found

    def open(self, name: str) -> BinaryIO:
        *folders, last = name.split("/")
        with self._entered(folders) as folder:
            # Opening a FIFO would otherwise wait for a writer.
            fd = os.open(last, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            os.close(fd)
            raise FileNotFoundError(name)
        return os.fdopen(fd, "rb")

    def read(self, name: str) -> bytes | None:
        with suppress(OSError), self.open(name) as file:
            return file.read() if os.fstat(file.fileno()).st_size <= MAX_READ_BYTES else None
        return None

    def write(self, name: str, data: bytes, modified: int | None = None) -> os.stat_result:
        """The file appears whole. `modified` is its time, in nanoseconds."""
        *folders, last = name.split("/")
        # Git passes over a name that ends like this.
        draft = f"{os.urandom(8).hex()}.lock"
        with self._entered(folders, make=True) as folder:
            fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
            try:
                with os.fdopen(fd, "wb") as file:
                    file.write(data)
                    file.flush()
                    if modified is not None:
                        os.utime(fd, ns=(modified, modified))
                    facts = os.fstat(fd)
                os.replace(draft, last, src_dir_fd=folder, dst_dir_fd=folder)
            except OSError:
                os.unlink(draft, dir_fd=folder)
                raise
        return facts

    def remove(self, name: str, keep: int | None = None) -> None:
        """With `keep`, the folders that this empties go too, apart from that many outermost."""
        parts = name.split("/")
        with suppress(OSError):
            with self._entered(parts[:-1]) as folder:
                os.unlink(parts[-1], dir_fd=folder)
            while keep is not None and len(parts := parts[:-1]) > keep:
                with self._entered(parts[:-1]) as folder:
                    os.rmdir(parts[-1], dir_fd=folder)

    def make(self, name: str) -> None:
        with self._entered(name.split("/"), make=True):
            pass

    def drop_links(self) -> None:
        """Those at the top, where a mount that is made on one would land elsewhere."""
        for entry in list(os.scandir(self.top)):
            if entry.is_symlink():
                self.remove(entry.name)

    @contextmanager
    def _entered(self, parts: list[str], make: bool = False) -> Iterator[int]:
        fd = os.open(self.top, FOLDER)
        try:
            for part in parts:
                if make:
                    # Whatever is no folder makes way for one.
                    with suppress(OSError):
                        os.unlink(part, dir_fd=fd)
                    with suppress(FileExistsError):
                        os.mkdir(part, dir_fd=fd)
                fd, outer = os.open(part, FOLDER, dir_fd=fd), fd
                os.close(outer)
            yield fd
        finally:
            os.close(fd)
