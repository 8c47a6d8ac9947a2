"""The fork helper: a bare interpreter that forks one keeper for each request on its input.

A fork of it costs a fraction of a fresh Python, and holds nothing of the runner's.
"""

import gc
import marshal
import os
import signal
import sys

from treadle.jobs.keeper import SURVIVED, Keeper
from treadle.jobs.processes import subreaper
from treadle.jobs.ringing import ring


def serve() -> None:
    adopt = subreaper()
    # Ignoring SIGCHLD has the kernel reap the keepers.
    for number in (signal.SIGCHLD, *SURVIVED):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    # A collection in a keeper would copy every page that it shares with the helper.
    gc.freeze()
    while True:
        try:
            folder, argv, cwd, env, timeout, has_input = marshal.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            if os.fork():
                continue
        except OSError as error:
            ring(folder, failure=str(error))
            continue
        try:
            os.setsid()
            # The helper's output is the null device. A keeper must not hold the requests' pipe.
            os.dup2(1, 0)
            Keeper(folder, timeout, has_input, adopt()).keep(argv, cwd, env)
        finally:
            os._exit(0)
