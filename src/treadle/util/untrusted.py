"""Reads and writes where commands can write too, following none of their links."""

import os
import stat
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

from msgspec import Struct

FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Opening a FIFO would otherwise wait for a writer.
READING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
MAX_READ_BYTES = 1_000_000_000


def open_regular(path: str | Path, dir_fd: int | None = None) -> FileIO:
    """Opens a regular file for reading. A link, or anything else, raises `OSError`."""
    fd = os.open(path, READING, dir_fd=dir_fd)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise FileNotFoundError(path)
    return os.fdopen(fd, "rb", buffering=0)


def read_regular(path: str | Path) -> bytes:
    with open_regular(path) as file:
        return file.read()


class UntrustedFolder(Struct, frozen=True):
    """The regular files under `top`, which commands cannot replace, by relative names."""

    top: Path

    def files(self, under: str = "", but: Container[str] = ()) -> dict[str, os.stat_result]:
        found = {}
        with suppress(OSError), self.entered(under) as start:
            for folder, inner, names, fd in os.fwalk(dir_fd=start):
                prefix = os.path.normpath(os.path.join(under, folder)) + "/"
                prefix = prefix.removeprefix("./")
                inner[:] = [name for name in inner if prefix + name not in but]
                for name in names:
                    with suppress(OSError):
                        status = os.stat(name, dir_fd=fd, follow_symlinks=False)
                        if stat.S_ISREG(status.st_mode) and prefix + name not in but:
                            found[prefix + name] = status
        return found

    def open(self, name: str) -> FileIO:
        above, last = os.path.split(name)
        with self.entered(above) as folder:
            return open_regular(last, folder)

    def read(self, name: str) -> bytes | None:
        with suppress(OSError), self.open(name) as file:
            return file.read() if os.fstat(file.fileno()).st_size <= MAX_READ_BYTES else None
        return None

    def write(self, name: str, data: bytes, modified: int | None = None) -> os.stat_result:
        """Replaces a file whole. `modified` is its time, in nanoseconds."""
        above, last = os.path.split(name)
        # Git passes over a name that ends like this.
        draft = f"{os.urandom(8).hex()}.lock"
        with self.entered(above, make=True) as folder:
            fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
            try:
                with os.fdopen(fd, "wb") as file:
                    file.write(data)
                    file.flush()
                    if modified is not None:
                        os.utime(fd, ns=(modified, modified))
                    status = os.fstat(fd)
                os.replace(draft, last, src_dir_fd=folder, dst_dir_fd=folder)
            except OSError:
                os.unlink(draft, dir_fd=folder)
                raise
        return status

    def remove(self, name: str, keep: int | None = None) -> None:
        """Removes a file. With `keep`, also emptied folders, apart from that many outermost."""
        parts = name.split("/")
        with suppress(OSError):
            with self.entered("/".join(parts[:-1])) as folder:
                os.unlink(parts[-1], dir_fd=folder)
            while keep is not None and len(parts := parts[:-1]) > keep:
                with self.entered("/".join(parts[:-1])) as folder:
                    os.rmdir(parts[-1], dir_fd=folder)

    def make(self, name: str) -> None:
        with self.entered(name, make=True):
            pass

    def drop_links(self) -> None:
        """Removes the links at the top, where a mount that is made on one would land elsewhere."""
        for entry in list(os.scandir(self.top)):
            if entry.is_symlink():
                self.remove(entry.name)

    @contextmanager
    def entered(self, name: str, make: bool = False) -> Iterator[int]:
        """Yields a descriptor of that folder, which is reached through no link."""
        fd = os.open(self.top, FOLDER)
        try:
            for part in filter(None, name.split("/")):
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
