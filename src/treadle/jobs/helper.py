"""The fork helper: a bare interpreter that always has one keeper waiting for the next request.

A fork of it costs a fraction of a fresh Python, and holds nothing of the runner's.
"""

import gc
import marshal
import os
import signal
from contextlib import suppress

from treadle.jobs.keeper import SURVIVED, Keeper
from treadle.jobs.processes import subreaper


def serve() -> None:
    adopt = subreaper()
    for number in SURVIVED:
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, _reap)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    # A collection in a keeper would copy every page that it shares with the helper.
    gc.freeze()
    taken = True
    while taken:
        receipts, receipt = os.pipe()
        if not os.fork():
            try:
                os.close(receipts)
                os.setsid()
                _keep_next(receipt, adopt())
            finally:
                os._exit(0)
        os.close(receipt)
        # With no receipt, the runner is gone or the next request's beginning is lost.
        taken = bool(os.read(receipts, 1))
        os.close(receipts)


def _reap(*_: object) -> None:
    """Waits for the keepers that have ended.

    If the kernel reaped them, what they and their commands used would be left out of the runner's
    CPU time, as `time` shows it.
    """
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _keep_next(receipt: int, adopts: bool) -> None:
    folder, argv, cwd, env, timeout, has_input = marshal.loads(_read(int.from_bytes(_read(4))))
    # The helper's output is the null device. A keeper must not hold the requests' pipe.
    os.dup2(1, 0)
    os.write(receipt, b".")
    os.close(receipt)
    Keeper(folder, timeout, has_input, adopts).keep(argv, cwd, env)


def _read(count: int) -> bytes:
    """Reads so many bytes of the input, unbuffered: what follows belongs to the next keeper."""
    data = b""
    while len(data) < count:
        if not (more := os.read(0, count - len(data))):
            raise EOFError
        data += more
    return data
