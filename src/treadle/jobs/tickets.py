"""The proof that a job has never run.

A missing claim proves nothing, since its folder may have been removed, or put back from an older
copy. So a ticket is made before the job is recorded anywhere, and the claim uses it up before the
command starts. A link beside the ticket holds its change time, which no copy can have.

A ticket needs no sync: one that is lost only costs a question.
"""

import os
from contextlib import suppress

TICKET = ".ticket-"
SEAL = ".seal-"


def _paths(folder: str) -> tuple[str, str]:
    # They lie beside the job's folder, so the claim's one sync covers their removal too.
    jobs, key = os.path.split(folder)
    return f"{jobs}/{TICKET}{key}", f"{jobs}/{SEAL}{key}"


def issue(folder: str) -> None:
    ticket, seal = _paths(folder)
    # Another process may be issuing it too, or using it up.
    with suppress(FileExistsError, FileNotFoundError):
        os.close(os.open(ticket, os.O_WRONLY | os.O_CREAT, 0o600))
        if os.path.lexists(seal) and not is_valid(folder):
            os.unlink(seal)
        os.symlink(str(os.stat(ticket).st_ctime_ns), seal)


def is_valid(folder: str) -> bool:
    ticket, seal = _paths(folder)
    try:
        return os.readlink(seal) == str(os.stat(ticket).st_ctime_ns)
    except OSError:
        return False


def exists(folder: str) -> bool:
    return os.path.exists(_paths(folder)[0])


def use_up(folder: str) -> None:
    for path in _paths(folder):
        with suppress(FileNotFoundError):
            os.unlink(path)
