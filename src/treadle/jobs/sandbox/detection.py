"""Finds the sandbox that works on this machine, by trying it."""

import os
import shutil
import subprocess
import sys

from msgspec import Struct

from treadle.jobs.sandbox import remedies
from treadle.jobs.sandbox.bubblewrap import Bubblewrap
from treadle.jobs.sandbox.seatbelt import Seatbelt

# Never the caller's PATH, which often has a folder that a confined command can write.
SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin"
NESTED = "macOS allows no sandbox inside another, so start Treadle from a plain terminal."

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
            reason = f"{'nsenter' if bwrap else 'bwrap'} is not installed"
            return Missing(reason, remedies.for_absence(SYSTEM_PATH))
        abilities = ((True, True), (True, False), (False, False))
        candidates = [Bubblewrap(bwrap, nsenter, *each) for each in abilities]
    try:
        for backend in candidates:
            if not (failure := backend.probe()):
                return backend
    except (OSError, subprocess.TimeoutExpired) as error:
        failure = str(error)
    if isinstance(tried := candidates[0], Bubblewrap):
        return Missing(failure, remedies.for_failure(tried.bwrap))
    return Missing(failure, NESTED)
