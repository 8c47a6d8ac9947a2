"""The folder that holds the config, the store and the jobs' output."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from treadle.core.errors import StoreError, UsageError
from treadle.util.files import MIN_FREE_BYTES


def home_path(env: Mapping[str, str]) -> Path:
    return Path(env.get("TREADLE_HOME") or "~/.treadle").expanduser().absolute()


def prepare(home: Path) -> Path:
    """Makes the home if need be, and closes it to other users: logs hold code and its output."""
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if home.stat().st_mode & 0o077:
            home.chmod(0o700)
    except OSError as error:
        raise UsageError(
            f"cannot use {home} as Treadle's home: {error.strerror}",
            "Set TREADLE_HOME to a folder of your own.",
        ) from None
    return home


def check_disk_space(home: Path) -> None:
    """Raises if the home's disk is full, so that work which failed there is only interrupted.

    The work's own error cannot tell: git and other programs often leave the cause out.
    """
    if home.is_dir() and shutil.disk_usage(home).free < MIN_FREE_BYTES:
        raise StoreError(f"the disk of {home} is full", "Free some space there, then resume.")
