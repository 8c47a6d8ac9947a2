"""Python trusts its bytecode while a source keeps its size and its time in whole seconds.

So after a quick edit of the same length, a check would run the code as it was.
"""

import os
from contextlib import suppress
from pathlib import Path

NOT_SOURCE = (".git", "node_modules", "site-packages")


def drop_stale(directory: Path) -> None:
    """Removes the bytecode that is no newer than its source."""
    for folder, folders, files in os.walk(directory):
        folders[:] = [name for name in folders if name not in NOT_SOURCE]
        for name in files if os.path.basename(folder) == "__pycache__" else ():
            source = f"{os.path.dirname(folder)}/{name.partition('.')[0]}.py"
            with suppress(OSError):
                stale = os.stat(source).st_ctime_ns >= os.lstat(f"{folder}/{name}").st_mtime_ns
                if stale and name.endswith(".pyc"):
                    os.unlink(f"{folder}/{name}")
