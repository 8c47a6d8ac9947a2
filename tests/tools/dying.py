"""`python -m tests.tools.dying FOLDER N` edits a file, and is killed at its Nth step on disk."""

import asyncio
import itertools
import os
import signal
import sys
from pathlib import Path

from tests.tools.caller import Caller, edits
from treadle.tools.edit import EditTool

# Made twice, this edit would show. It also shortens the file, so a torn write shows too.
BEFORE, AFTER = "count: a, and a long tail\n", "count: aa\n"
ARGUMENTS = {"path": "file", "edits": edits((": a", ": aa"), (", and a long tail", ""))}


def die_at(fatal):
    steps = itertools.count()

    def step():
        if next(steps) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    def counted(function):
        def call(*args, **kwargs):
            step()
            return function(*args, **kwargs)

        return call

    for name in ("pwrite", "ftruncate", "fsync", "replace", "unlink"):
        setattr(os, name, counted(getattr(os, name)))


if __name__ == "__main__":
    die_at(int(sys.argv[2]))
    asyncio.run(Caller(Path(sys.argv[1]))(EditTool(), **ARGUMENTS))
