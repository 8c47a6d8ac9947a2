"""Gives a workspace its own copy of the dependencies that it shares with a cache.

uv and pnpm install by hard link. A change to such a file, which a command may make, would be a
change to the user's cache and to every other project that was installed from it.
"""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from treadle.util.files import digest

# The smallest files come first, so what stays shared is a few large binaries.
MAX_BYTES = 1_000_000_000
# The folders of dependencies. Each changes with every installation.
INSTALLED = (
    ".venv/lib/*/site-packages",
    "venv/lib/*/site-packages",
    "*/.venv/lib/*/site-packages",
    "node_modules/.pnpm",
    "*/node_modules/.pnpm",
)


def unshare(projects: Iterable[Path], stamps: Path) -> None:
    """Replaces hard links with copies. Unless something was installed, it costs a few `stat`s."""
    for folder in {each for top in projects for found in INSTALLED for each in top.glob(found)}:
        stamp = stamps / digest(folder, 16)
        with suppress(OSError):
            is_done = stamp.exists() and stamp.read_text() == _version(folder)
            if not is_done and folder == folder.resolve():
                _unshare(folder)
                stamps.mkdir(parents=True, exist_ok=True)
                stamp.write_text(_version(folder))


def _version(folder: Path) -> str:
    return str(folder.stat().st_ctime_ns)


def _unshare(folder: Path) -> None:
    left = MAX_BYTES
    for size, path in sorted(_shared(folder)):
        if (left := left - size) < 0:
            return
        draft = os.path.join(os.path.dirname(path), f".unshared-{os.urandom(8).hex()}")
        try:
            shutil.copy2(path, draft, follow_symlinks=False)
            os.replace(draft, path)
        except OSError:
            Path(draft).unlink(missing_ok=True)
            raise


def _shared(folder: Path) -> Iterator[tuple[int, str]]:
    for above, _, names in os.walk(folder):
        for path in (os.path.join(above, name) for name in names):
            status = os.lstat(path)
            if status.st_nlink > 1 and stat.S_ISREG(status.st_mode):
                yield status.st_size, path
