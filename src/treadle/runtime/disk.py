"""Tells a failure that a full disk caused from one that the work itself did."""

import shutil
from pathlib import Path

from treadle.core.errors import StoreError

MIN_FREE_BYTES = 1 << 20


def check_room(home: Path) -> None:
    """For after a failure. On a full disk the work is only interrupted, and is tried again.

    The error itself cannot tell: git and other programs often leave the cause out.
    """
    if home.is_dir() and shutil.disk_usage(home).free < MIN_FREE_BYTES:
        raise StoreError(f"the disk of {home} is full", "Make room there, then resume.")
