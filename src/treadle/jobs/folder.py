"""A job's folder, which is also its claim, and its ticket, which proves that it has never run.

A claimant fills a draft folder and renames it to the job's key. Only one rename can win, and the
winner's locks are held before anyone can see them.

A missing claim proves nothing, since its folder may have been removed, or put back from an older
copy. So a ticket is made before the job is recorded anywhere, and the claim uses it up before the
command starts. A link beside the ticket holds its change time, which no copy can have. A ticket
needs no sync: one that is lost only costs a question.
"""

import fcntl
import os
from collections.abc import Callable
from contextlib import suppress

# Locked for as long as the keeper lives. Its modification time is the time of the claim.
KEEPER_LOCK = "keeper.lock"
# Locked for as long as any process of the command keeps the descriptor that it inherited.
COMMAND_LOCK = "command.lock"
# A FIFO: any byte asks the keeper to stop the command.
STOP = "stop"
# A FIFO: the command's standard input, if it has one.
INPUT = "input"
OUTPUT = "output"
STATUS = "status"
# A link that says how much output there was at the ending, with its checksum.
OUTPUT_SUM = "output.sum"
# Holds a block of the disk, and becomes the status. So a disk that fills up loses no ending.
ROOM = "room"
TICKET = ".ticket-"
SEAL = ".seal-"


def claim(folder: str, furnish: Callable[[str], None]) -> bool:
    """Tries to claim the job, and says whether it won. `furnish` fills the draft at a path."""
    # A power cut can leave a claim empty, and a rename would replace an empty folder.
    if os.path.exists(folder):
        return False
    jobs = os.path.dirname(folder)
    draft = f"{jobs}/.draft-{os.urandom(8).hex()}"
    os.mkdir(draft, 0o700)
    try:
        furnish(draft)
        os.rename(draft, folder)
    except OSError:
        for name in os.listdir(draft):
            os.unlink(f"{draft}/{name}")
        os.rmdir(draft)
        if os.path.exists(folder):
            return False
        raise
    # This reaches the disk first: after a power cut, a ticket must still mean "never ran".
    use_up_ticket(folder)
    sync(jobs)
    return True


def create(path: str) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600)


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def lock(path: str) -> int:
    descriptor = create(path)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def is_locked(path: str) -> bool:
    """Probes with a shared lock, so that observers never take each other for a keeper."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def write_fifo(path: str, data: bytes) -> int:
    """Writes without waiting, and returns how much. Raises `OSError` if nobody has it open."""
    descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    try:
        return os.write(descriptor, data)
    except BlockingIOError:
        return 0
    finally:
        os.close(descriptor)


def write_status(folder: str, how: str, code: int | None, leftovers: bool, detail: str) -> None:
    """Writes the command's ending as one line, which counts only once it is whole."""
    line = f"{how}\t{'' if code is None else code}\t{leftovers:d}\t{' '.join(detail.split())}\n"
    write_room(folder, line.encode(errors="replace"))
    os.rename(f"{folder}/{ROOM}", f"{folder}/{STATUS}")


def write_room(folder: str, content: bytes) -> None:
    # Truncating would give the block away.
    with open(os.open(f"{folder}/{ROOM}", os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(content)


def read_status(folder: str) -> dict[str, object]:
    """Reads the fields of an `Exit`, or none of them."""
    with suppress(FileNotFoundError, ValueError), open(f"{folder}/{STATUS}", "rb", 0) as file:
        line, _ = file.read().decode().split("\n")
        how, code, leftovers, detail = line.split("\t")
        number = int(code) if code else None
        return {"how": how, "code": number, "leftovers": leftovers == "1", "detail": detail}
    return {}


def _ticket_paths(folder: str) -> tuple[str, str]:
    # They lie beside the job's folder, so the claim's one sync covers their removal too.
    jobs, _, key = folder.rpartition("/")
    return f"{jobs}/{TICKET}{key}", f"{jobs}/{SEAL}{key}"


def issue_ticket(folder: str) -> None:
    ticket, seal = _ticket_paths(folder)
    # Another process may be issuing it too, or using it up.
    with suppress(FileExistsError, FileNotFoundError):
        os.close(os.open(ticket, os.O_WRONLY | os.O_CREAT, 0o600))
        if os.path.lexists(seal) and not has_valid_ticket(folder):
            os.unlink(seal)
        os.symlink(str(os.stat(ticket).st_ctime_ns), seal)


def has_valid_ticket(folder: str) -> bool:
    ticket, seal = _ticket_paths(folder)
    try:
        return os.readlink(seal) == str(os.stat(ticket).st_ctime_ns)
    except OSError:
        return False


def has_ticket(folder: str) -> bool:
    return os.path.exists(_ticket_paths(folder)[0])


def use_up_ticket(folder: str) -> None:
    for path in _ticket_paths(folder):
        with suppress(FileNotFoundError):
            os.unlink(path)
