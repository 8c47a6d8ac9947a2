"""A full disk: a small tmpfs under the home where one can be mounted, or else a size limit."""

import errno
import resource
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# The mount is private to the soak, and ends with it.
UNSHARE = ("unshare", "--map-root-user", "--mount")
MOUNT = ("mount", "-t", "tmpfs", "-o", "size=256m,mode=700", "tmpfs")
# Above the file of effects, since commands inherit the limit, and far below the store's log.
FILE_LIMIT_BYTES = 200_000


def can_mount() -> bool:
    if not shutil.which(UNSHARE[0]):
        return False
    with tempfile.TemporaryDirectory() as folder:
        return not subprocess.run([*UNSHARE, *MOUNT, folder], capture_output=True).returncode


def mount(folder: Path) -> None:
    subprocess.run([*MOUNT, folder], check=True)


def unmount(folder: Path) -> None:
    subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(folder: Path) -> Iterator[None]:
    with tempfile.TemporaryFile(dir=folder, buffering=0) as ballast:
        try:
            while True:
                ballast.write(bytes(1 << 20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
        yield


@contextmanager
def limited(pid: int) -> Iterator[None]:
    before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (FILE_LIMIT_BYTES, before[1]))
    yield
    with suppress(ProcessLookupError):
        resource.prlimit(pid, resource.RLIMIT_FSIZE, before)
