"""Tells every runner of the home that a job has changed. `wakeup_reader` is the other end."""

import errno
import os
from contextlib import suppress

from treadle.jobs.folder import write_fifo

BELLS = ".bells"
# A line under the smallest PIPE_BUF is written whole, never mixed with another keeper's.
MAX_LINE = 500


def ring(folder: str, failure: str = "") -> None:
    """Wakes the runners, and never waits or fails. `failure` says why there is no claim."""
    jobs, key = os.path.split(folder)
    line = " ".join([key, *failure.split()]).encode(errors="replace")[:MAX_LINE] + b"\n"
    with suppress(OSError):
        for name in os.listdir(f"{jobs}/{BELLS}"):
            bell = f"{jobs}/{BELLS}/{name}"
            try:
                write_fifo(bell, line)
            except OSError as error:
                # Nobody has it open, so its runner has died.
                if error.errno == errno.ENXIO:
                    with suppress(FileNotFoundError):
                        os.unlink(bell)
