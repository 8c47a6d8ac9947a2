"""Removes a folder that tools have written, some of which close their folders to their owner."""

import os
import shutil
from contextlib import suppress
from pathlib import Path


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for above, names, _ in os.walk(folder):
        for path in (os.path.join(above, name) for name in names):
            with suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)
