"""Thousands of loose objects, kept in one file until one of them is needed.

To make a file for each takes several times as long as to read them all.
"""

import os
import struct
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from treadle.workspace.git import raise_if_cancelled
from treadle.workspace.history import disk

NAME = "bundle"
FROM_OBJECTS = 200
# The lengths of the name and of the content that follow.
HEADER = struct.Struct(">HQ")


def write(pool: Path, folder: str, sizes: Mapping[str, int]) -> None:
    with disk.replacing(pool / NAME) as bundle:
        for name, size in sizes.items():
            raise_if_cancelled()
            # Git may be packing them.
            with suppress(FileNotFoundError, PermissionError):
                descriptor = os.open(f"{folder}/{name}", disk.READING)
                try:
                    content = os.read(descriptor, size)
                finally:
                    os.close(descriptor)
                bundle.write(HEADER.pack(len(name), len(content)) + name.encode() + content)


def unpack(pool: Path) -> None:
    """Gives each object its own file in the pool, if that has not been done."""
    if not (path := pool / NAME).exists():
        return
    with path.open("rb") as bundle:
        while len(header := bundle.read(HEADER.size)) == HEADER.size:
            name, content = map(bundle.read, HEADER.unpack(header))
            disk.write(pool / name.decode(), content, 0o400, sync=False)
    path.unlink()
