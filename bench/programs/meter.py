"""meter.py REPORT COMMAND...: runs a command and writes what its process tree used, as JSON.

A child's peak memory counts its parent's from before the exec, so the parent has to be small.
"""

import ctypes
import json
import os
import resource
import sys
import time

OPEN_FILES = 1024
PR_SET_CHILD_SUBREAPER = 36
BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def main(report: str, *command: str) -> int:
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    if sys.platform == "linux":
        # Detached descendants become our children, so they are waited for and counted too.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    began = time.monotonic()
    _, status = os.waitpid(os.posix_spawnp(command[0], command, os.environ), 0)
    seconds = time.monotonic() - began
    if status:
        return os.waitstatus_to_exitcode(status)
    try:
        while True:
            os.wait()
    except ChildProcessError:
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
    with open(report, "w") as file:
        cpu, peak = used.ru_utime + used.ru_stime, used.ru_maxrss * BYTES_PER_RSS_UNIT
        json.dump(
            {"began": began, "seconds": seconds, "cpu_seconds": cpu, "peak_mb": peak / 1e6}, file
        )
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
