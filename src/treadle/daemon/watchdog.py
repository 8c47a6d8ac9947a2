"""The parent of a daemon in the background, which starts it again when it is killed.

A daemon that ends in any other way removes its address. So the address that it has left behind is
the leave to start it again: `service stop` deletes that, and another daemon replaces it. Both do so
under the daemon's lock, which is taken here before looking and is passed on to the new daemon.

This imports nothing once it has begun, since an upgrade replaces the daemon and leaves it running.
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from treadle.daemon.discovery import HANDOVER_VARIABLE, lock_if_left_by, open_log
from treadle.util.backoff import next_wait

FIRST_WAIT_SECONDS = 1.0
LONGEST_WAIT_SECONDS = 5 * 60
# After a daemon that lived this long, the waits begin again at the first.
STEADY_SECONDS = 10 * 60
# These ask a daemon to end, even one that is too young to handle them.
POLITE_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def was_killed(exit_status: int) -> bool:
    return exit_status < 0 and -exit_status not in POLITE_SIGNALS


def watch(home: Path, command: Sequence[str]) -> None:
    """Runs the daemon until it ends for good."""
    daemon: subprocess.Popen[bytes] | None = _start(home, command, os.environ)
    pids, wait = set[int](), 0.0
    while daemon:
        pids.add(daemon.pid)
        began = time.monotonic()
        if not was_killed(daemon.wait()):
            return
        is_steady = time.monotonic() - began > STEADY_SECONDS
        wait = next_wait(0 if is_steady else wait, FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS)
        _log_death(home, -daemon.returncode, wait)
        time.sleep(wait)
        daemon = _start_again(home, command, pids)


def _start(
    home: Path, command: Sequence[str], env: Mapping[str, str], *inherited: int
) -> subprocess.Popen[bytes]:
    with open_log(home) as log:
        return subprocess.Popen(
            command, env=env, stdout=log, stderr=log, pass_fds=inherited, start_new_session=True
        )


def _start_again(
    home: Path, command: Sequence[str], pids: Collection[int]
) -> subprocess.Popen[bytes] | None:
    with lock_if_left_by(home, pids) as lock:
        if lock is None:
            return None
        reader, writer = os.pipe()
        with open(writer, "w") as file:
            json.dump({"lock": lock}, file)
        with open(reader):
            env = {**os.environ, HANDOVER_VARIABLE: str(reader)}
            return _start(home, command, env, lock, reader)


def _log_death(home: Path, number: int, wait: float) -> None:
    at = datetime.now(UTC).isoformat(timespec="seconds")
    line = {"at": at, "level": "error", "event": "killed", "signal": number, "restart_in": wait}
    # A full disk is no reason to leave the daemon dead.
    with suppress(OSError), open_log(home) as log:
        log.write(f"{json.dumps(line)}\n".encode())


if __name__ == "__main__":
    watch(Path(sys.argv[1]), sys.argv[2:])
