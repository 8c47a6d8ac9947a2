"""Tells a folder from another that has taken its name."""

import fcntl
import os
import sys
from contextlib import suppress

# Linux's FS_IOC_GETVERSION. A new folder often gets the inode that a deleted one had.
_GET_GENERATION = 0x80087601


def identity_of(folder: str) -> str | None:
    """It outlasts a rename, a restart and any change to the content. None if there is no folder."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        # A command may have taken the right to read it away, and undo can bring that back.
        return ""
    try:
        generation = b""
        if sys.platform == "linux":
            with suppress(OSError):
                generation = fcntl.ioctl(descriptor, _GET_GENERATION, bytes(8))
        return f"{os.fstat(descriptor).st_ino}:{generation.hex()}"
    finally:
        os.close(descriptor)
