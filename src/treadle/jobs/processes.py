"""A command's processes, and how to signal them without ever meeting a reused id."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

# Where the command has its lock: above what scripts redirect, below what bash takes for itself.
COMMAND_LOCK_FD = 199
# How long a command has between SIGTERM and SIGKILL.
GRACE_SECONDS = 2.0
PR_SET_CHILD_SUBREAPER = 36


def subreaper() -> Callable[[], bool]:
    """A function that makes its caller the parent of orphaned descendants, where that can be."""
    if sys.platform != "linux":
        return lambda: False
    try:
        import ctypes
    except ImportError:
        # Python was built without libffi.
        return lambda: False
    prctl = ctypes.CDLL(None).prctl
    prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
    return lambda: bool(prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)


class Family:
    """The shell and all that it starts, as the keeper sees them."""

    def __init__(self, shell: int, adopts: bool) -> None:
        self.shell = shell
        self.adopts = adopts
        # The shell's exit status, or the negated signal that ended it.
        self.code: int | None = None
        self.alive = True
        self._asked: set[int] = set()

    def reap(self) -> None:
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.shell and self.code is None:
                    self.code = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            # Once the shell's group is seen empty its id is free, and is never used again here.
            self.alive = self.alive and not self.adopts and signal_group(self.shell, 0)

    def terminate(self) -> None:
        """Asks each process group once. One that is left when its parent ends is asked then."""
        for group in self._groups() - self._asked:
            self._asked.add(group)
            signal_group(group, signal.SIGTERM)
            signal_group(group, signal.SIGCONT)

    def kill(self) -> None:
        for group in self._groups():
            signal_group(group, signal.SIGKILL)

    def _groups(self) -> set[int]:
        """The groups of the keeper's children. A child that is not reaped keeps its id taken."""
        groups = {self.shell} if self.code is None or (self.alive and not self.adopts) else set()
        for pid in _possible_children() if self.adopts else ():
            with suppress(OSError, ValueError), open(f"/proc/{pid}/stat", "rb") as file:
                _, parent, group, *_ = file.read().rpartition(b")")[2].split()
                if int(parent) == os.getpid():
                    groups.add(int(group))
        return groups


def signal_lock_holders(lock: str, number: int) -> None:
    """Reaches a command whose keeper was killed. Only Linux can say who holds a lock."""
    if sys.platform != "linux":
        return
    for pid in _all_pids():
        with suppress(OSError):
            # The handle comes before the check, so the process checked is the one signalled.
            handle = os.pidfd_open(pid)
            try:
                if _holds(pid, lock):
                    signal.pidfd_send_signal(handle, number)
            finally:
                os.close(handle)


def _holds(pid: int, lock: str) -> bool:
    if not os.path.samefile(f"/proc/{pid}/fd/{COMMAND_LOCK_FD}", lock):
        return False
    # An observer's probe may have the same number, but never an exclusive lock.
    with open(f"/proc/{pid}/fdinfo/{COMMAND_LOCK_FD}", "rb") as file:
        return b"WRITE" in file.read()


def _possible_children() -> list[int]:
    """Lists our children, or every process if the kernel was built without that list."""
    with suppress(FileNotFoundError), open(f"/proc/self/task/{os.getpid()}/children", "rb") as file:
        return [int(pid) for pid in file.read().split()]
    return _all_pids()


def _all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def signal_group(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True
