"""One command, as any process sees it through its folder."""

import asyncio
import codecs
import errno
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from treadle.core.content import Value
from treadle.core.errors import StoreError, ToolError
from treadle.jobs import folder as files
from treadle.jobs import output
from treadle.jobs.launcher import Launch, Launcher
from treadle.jobs.processes import GRACE_SECONDS, signal_lock_holders
from treadle.jobs.wakeup_reader import Bell
from treadle.jobs.wakeup_writer import ring

__all__ = ["Chunk", "Exit", "Job", "JobState", "Launch", "settle"]

# A request can die with the helper or the keeper, so an unanswered one is repeated this often.
REPEAT_SECONDS = 0.9
MAX_REQUESTS = 30
# Longer than a keeper tries. Past it, what still runs cannot be killed from here.
STOP_SECONDS = 10.0
# The most that a watcher is shown of each burst of output.
MAX_SHOWN_BYTES = 50_000
_SIGNAL_NAMES = {number.value: number.name for number in signal.Signals}


class Exit(Value, frozen=True):
    # "unstarted" means that nothing ran: it could not start, or a stop took the claim.
    how: Literal["exited", "timed-out", "stopped", "unstarted"]
    # The exit status, or the negated signal that ended the command.
    code: int | None = None
    # Whether processes of the command still ran when this was written.
    leftovers: bool = False
    detail: str = ""

    @property
    def ok(self) -> bool:
        return self.how == "exited" and self.code == 0

    def __str__(self) -> str:
        if self.how == "unstarted":
            return f"never started: {self.detail}"
        if self.how != "exited" or self.code is None:
            said = self.how.replace("-", " ")
        elif self.code < 0:
            said = f"killed by {_SIGNAL_NAMES.get(-self.code, f'signal {-self.code}')}"
        else:
            said = f"exit status {self.code}"
        return f"{said} {self.detail}".rstrip()


class JobState(Value, frozen=True):
    """What the disk says about a job."""

    claimed: bool = False
    # The keeper's lock is held.
    alive: bool = False
    # The command's lock is held, so an effect may still land even with the keeper gone.
    held: bool = False
    exit: Exit | None = None
    # Its ticket is unused, which alone proves that it never ran.
    reserved: bool = False

    @property
    def gone(self) -> bool:
        """Whether nothing of the job runs."""
        return not (self.alive or self.held)

    @property
    def output_is_whole(self) -> bool:
        return self.gone or (self.exit is not None and not self.exit.leftovers)

    def outcome(self, *, service: bool) -> str | None:
        """Words how the job has ended, if it has. A service lasts while anything of it runs."""
        runs = not self.gone and (service or self.exit is None)
        return None if runs else str(self.exit or "lost")


def settle(job: JobState) -> Literal["collect", "watch", "ask", "start"]:
    """Decides what a call, new or resumed, does about its command."""
    if job.exit is not None:
        return "collect"
    if not job.gone:
        return "watch"
    if job.reserved:
        return "start"
    return "ask"


class Chunk(NamedTuple):
    """A stretch of output. Its offsets count the bytes that the command wrote."""

    text: str
    # Later than the offset asked for, if the bytes between are no longer kept.
    start: int
    # Where to read next.
    end: int


class Job:
    def __init__(self, folder: Path, launcher: Launcher, bell: Bell) -> None:
        self.key = folder.name
        self.output_path = folder / files.OUTPUT
        self._folder = str(folder)
        self._launcher = launcher
        self._bell = bell

    def state(self) -> JobState:
        # In any other order, a command that starts or finishes between two reads looks lost.
        reserved = files.has_valid_ticket(self._folder)
        if not self._claimed():
            return JobState(reserved=reserved)
        alive = files.is_locked(self._path(files.KEEPER_LOCK))
        held = files.is_locked(self._path(files.COMMAND_LOCK))
        if status := files.read_status(self._folder):
            with suppress(msgspec.ValidationError):
                return JobState(True, alive, held, msgspec.convert(status, Exit))
        return JobState(True, alive, held)

    def reserve(self) -> None:
        """Issues the job's ticket. Call it before the key is recorded anywhere, never after."""
        try:
            if not self._claimed():
                files.issue_ticket(self._folder)
        except OSError as error:
            raise self._unwritable(error) from None

    def damage(self) -> str:
        """Returns a remark for the output's reader, if it is not as the command wrote it."""
        found = output.damage(self._folder)
        return found and f"(the command ran, but the record of its output is damaged: {found})"

    def age(self) -> float:
        """Seconds since a keeper claimed the job, or 0 if none has."""
        try:
            return max(0, time.time() - os.stat(self._path(files.KEEPER_LOCK)).st_mtime)
        except FileNotFoundError:
            return 0

    async def start(self, launch: Launch) -> None:
        """Asks for a keeper, and waits for anyone's claim. Its `Exit` tells of a failure.

        For a key that an earlier runner may have had, `settle` must have said "start".
        """
        self.reserve()
        with self._bell.listen(self.key) as listener:
            requests, next_request = 0, 0.0
            # A claim that is removed at once has still used up the ticket.
            while not self._claimed() and (not requests or files.has_ticket(self._folder)):
                if listener.failure or requests > MAX_REQUESTS:
                    await self._forestall(listener.failure or "no keeper answered")
                    return
                if time.monotonic() >= next_request and not (requests and self._launcher.busy):
                    requests, next_request = requests + 1, time.monotonic() + REPEAT_SECONDS
                    try:
                        self._launcher.request(self._folder, launch)
                    except (OSError, UnicodeError) as error:
                        listener.failure = str(error)
                        continue
                await listener.change()
        # Another process's claim can have come just before this one's ticket.
        files.use_up_ticket(self._folder)

    async def wait(self, show: Callable[[str], None] | None = None) -> Exit | None:
        """Waits for the ending. None says that it is lost: nothing runs, and there is no status.

        `show` gets the output as it comes. Cancelling this leaves the command running.
        """
        shown = 0
        with self._bell.listen(self.key) as listener:
            while True:
                state = self.state()
                if show:
                    text, _, shown = self._tail(MAX_SHOWN_BYTES, shown, state)
                    if text:
                        show(text)
                if settle(state) != "watch":
                    break
                await listener.change()
        if state.exit and (damage := self.damage()):
            return replace(state.exit, detail=f"{state.exit.detail} {damage}".strip())
        return state.exit

    async def wait_gone(self) -> None:
        """Returns when nothing of the job runs, not even what an exited shell left behind."""
        with self._bell.listen(self.key) as listener:
            while not self.state().gone:
                await listener.change()

    async def wait_printed(self, text: str) -> bool:
        """Waits until the output has held `text`. Returns False if the job is gone without it."""
        wanted, searched, overlap = text.encode(), 0, b""
        with self._bell.listen(self.key) as listener:
            while True:
                gone = self.state().gone
                start, data = output.read(self._folder, searched, output.MAX_KEPT_BYTES)
                window = overlap + data if start == searched else data
                if wanted in window:
                    return True
                searched, overlap = start + len(data), window[-len(wanted) :]
                if data:
                    await asyncio.sleep(0)
                elif gone:
                    return False
                else:
                    await listener.change()

    async def stop(self) -> None:
        """Ends all of the job's processes, or sees to it that none ever starts.

        It returns when they are gone. If some cannot be killed it gives up, as `state` then shows.
        """
        await self._forestall("it was stopped first")
        began = time.monotonic()
        with self._bell.listen(self.key) as listener:
            while not (state := self.state()).gone:
                waited = time.monotonic() - began
                if waited > STOP_SECONDS:
                    return
                if state.alive:
                    with suppress(OSError):
                        files.write_fifo(self._path(files.STOP), b".")
                else:
                    number = signal.SIGTERM if waited < GRACE_SECONDS else signal.SIGKILL
                    lock = self._path(files.COMMAND_LOCK)
                    await asyncio.to_thread(signal_lock_holders, lock, number)
                await listener.change()

    def send(self, text: str) -> None:
        """Writes to the command's standard input, exactly as given, without waiting."""
        data = text.encode(errors="replace")
        try:
            sent = files.write_fifo(self._path(files.INPUT), data)
        except OSError:
            raise ToolError(
                "The command takes no input: it has ended, has closed its input, or was not "
                "started in the background. Nothing was sent."
            ) from None
        if sent < len(data):
            raise ToolError(
                f"The command's input is full: only the first {sent} of {len(data)} bytes were "
                "sent. Send the rest once it has read them."
            )

    def read(self, offset: int, max_bytes: int) -> Chunk:
        """Reads the output from `offset` on, as valid text."""
        finished = self.state().output_is_whole
        start, data = output.read(self._folder, offset, max_bytes + 1)
        return _decode(start, data[:max_bytes], final=finished and len(data) <= max_bytes)

    def tail(self, max_bytes: int, after: int = 0) -> Chunk:
        """Reads the end of the output, as valid text, from no earlier than the offset `after`."""
        return self._tail(max_bytes, after, self.state())

    def _tail(self, max_bytes: int, after: int, state: JobState) -> Chunk:
        start, data = output.read(self._folder, -max_bytes, max_bytes)
        cut = max(after - start, 0)
        if start > after:
            # The rest of a character whose beginning is cut off.
            cut = len(data[:3]) - len(data[:3].lstrip(bytes(range(0x80, 0xC0))))
        return _decode(start + cut, data[cut:], final=state.output_is_whole)

    async def _forestall(self, reason: str) -> None:
        """Takes the claim if it is open, so that a keeper on its way loses."""
        if (state := self.state()).claimed:
            return

        def furnish(draft: str) -> None:
            # With no ticket it may have run, and an empty claim reads as lost.
            if state.reserved:
                files.write_status(draft, "unstarted", None, False, reason)
            else:
                files.write_room(draft, b"")

        try:
            await asyncio.to_thread(files.claim, self._folder, furnish)
        except OSError as error:
            raise self._unwritable(error) from None
        ring(self._folder)

    def _unwritable(self, error: OSError) -> StoreError | ToolError:
        jobs = os.path.dirname(self._folder)
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return StoreError(f"the disk of {jobs} is full", "Make room there, then resume.")
        return ToolError(
            f"The command has not started, and {jobs} cannot be written: {error.strerror}."
        )

    def _claimed(self) -> bool:
        try:
            os.stat(self._folder)
        except FileNotFoundError:
            return False
        return True

    def _path(self, name: str) -> str:
        return f"{self._folder}/{name}"


def _decode(start: int, data: bytes, final: bool) -> Chunk:
    """Decodes output. Unless `final`, a character that is not whole is left for the next read."""
    text, used = codecs.utf_8_decode(data, "replace", final)
    return Chunk(text.replace("\0", "\ufffd"), start, start + used)
