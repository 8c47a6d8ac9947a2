"""The temporary folders as a confined command sees them, for whatever runs outside the sandbox.

Bubblewrap mounts a session's own folder over /tmp. Seatbelt cannot, and leaves commands the
machine's temporary folders as well as the session's.
"""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

# The folders that stand for the session's, the usual one first.
REPLACED: tuple[str, ...] = () if sys.platform == "darwin" else ("/tmp", "/var/tmp")
# `confstr` has no names for macOS's folders of each user: for temporary files, and for caches.
DARWIN_USER_FOLDERS = (65537, 65538)
MAX_LINKS = 8


@cache
def shared() -> tuple[Path, ...]:
    """Lists the machine's own that commands write, as `mktemp` and bash 3.2 ignore TMPDIR."""
    if sys.platform == "darwin":
        found = ["/tmp", "/var/tmp"]
        for number in DARWIN_USER_FOLDERS:
            with suppress(OSError, ValueError):
                found.append(os.confstr(number) or "/tmp")
        return tuple(dict.fromkeys(Path(os.path.realpath(path)) for path in found))
    return ()


def keep(temp: Path, paths: Iterable[Path]) -> None:
    """Records what lies in the machine's /tmp and is no temporary file, such as a project."""
    for marker in {_marker(temp, str(path)) for path in paths}:
        if marker and not marker.exists():
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()


def holds(temp: Path, path: str) -> bool:
    """Whether a resolved path of the machine is among the temporary files that commands write."""
    if Path(path).is_relative_to(temp):
        return True
    marker = _marker(temp, path)
    return marker is not None and not (REPLACED or os.path.exists(marker))


def is_replaced(temp: Path, path: str) -> bool:
    """Whether a command that names this path gets something else than the machine has there."""
    marker = _marker(temp, path) if REPLACED else None
    return path in REPLACED or (marker is not None and not os.path.exists(marker))


def locate(temp: Path, path: str) -> str:
    """Resolves an absolute path, as a command names it, to the machine's."""
    for _ in range(MAX_LINKS):
        if is_replaced(temp, plain := os.path.normpath(path)):
            top = next(each for each in REPLACED if f"{plain}/".startswith(f"{each}/"))
            path = f"{temp}{plain.removeprefix(top)}"
        if not is_replaced(temp, path := os.path.realpath(path)):
            break
    return path


def spelt(temp: Path, path: str) -> str:
    """Turns a resolved path of the machine into the one that a command names."""
    is_inside = REPLACED and f"{path}/".startswith(f"{temp}/")
    return REPLACED[0] + path.removeprefix(str(temp)) if is_inside else path


def _marker(temp: Path, path: str) -> Path | None:
    for top in REPLACED or map(str, shared()):
        if path.startswith(f"{top}/"):
            name = path.removeprefix(f"{top}/").partition("/")[0]
            return temp.with_name("kept") / top.replace("/", "-") / name
    return None
