"""Finds the sandbox that works on this machine, by trying it."""

import os
import shutil
import subprocess
import sys

from msgspec import Struct

from treadle.jobs.sandbox.bubblewrap import Bubblewrap
from treadle.jobs.sandbox.seatbelt import Seatbelt

# Never the caller's PATH, which often has a folder that a confined command can write.
SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin"
INSTALL = "Install bubblewrap and util-linux, for example with `apt install bubblewrap`."
PERMIT = "The system, or the container, must allow it: see docs/sandbox.md."

Backend = Bubblewrap | Seatbelt


class Missing(Struct, frozen=True):
    reason: str
    advice: str

    def __str__(self) -> str:
        return f"no sandbox works here ({self.reason}). {self.advice}"


def detect() -> Backend | Missing:
    candidates: list[Backend]
    if sys.platform == "darwin":
        candidates = [Seatbelt()]
    else:
        bwrap, nsenter = (shutil.which(name, os.X_OK, SYSTEM_PATH) for name in ("bwrap", "nsenter"))
        if not (bwrap and nsenter):
            return Missing(f"{'nsenter' if bwrap else 'bwrap'} is not installed", INSTALL)
        abilities = ((True, True), (True, False), (False, False))
        candidates = [Bubblewrap(bwrap, nsenter, *each) for each in abilities]
    try:
        for backend in candidates:
            if not (failure := backend.probe()):
                return backend
    except (OSError, subprocess.TimeoutExpired) as error:
        failure = str(error)
    return Missing(failure, PERMIT)
