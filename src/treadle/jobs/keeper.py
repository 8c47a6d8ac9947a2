"""The keeper: one process that claims a job, starts its command and sees it to its end.

It needs no runner. It lives until every process of the command is gone, and writes the status as
soon as the shell has exited.
"""

import os
import select
import signal
import time
from contextlib import suppress

from treadle.jobs import folder as files
from treadle.jobs.output import Writer
from treadle.jobs.processes import COMMAND_LOCK_FD, GRACE_SECONDS, Family, spawn
from treadle.jobs.wakeup_writer import ring

# The least time between two rings for output, and between two looks at what sends no signal.
TICK_SECONDS = 0.05
# A process that outlives the shell by less, as in `> >(tee log)`, is not a leftover.
LINGER_SECONDS = 0.1
# A process that survives SIGKILL this long is stuck in the kernel or belongs to another user.
GIVE_UP_SECONDS = GRACE_SECONDS + 5
# The most that a pipe holds, so one read empties it.
PIPE_BYTES = 1 << 20
NEVER = float("inf")

# Meant for the runner or for every Python process. The keeper stays to record what they do.
SURVIVED = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
# An ignored signal is inherited, and a command expects none.
RESTORED = (*SURVIVED, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ)


class Keeper:
    def __init__(self, folder: str, timeout: float | None, has_input: bool, adopts: bool) -> None:
        self.folder = folder
        self.timeout = timeout
        self.has_input = has_input
        self.adopts = adopts
        self.how = "exited"
        self.reported = False
        # The times at which something is due.
        self.deadline = self.stopping_since = self.report_at = self.ring_at = NEVER

    def keep(self, argv: list[bytes], cwd: bytes, env: dict[bytes, bytes]) -> None:
        try:
            if not files.claim(self.folder, self._furnish):
                return
        except OSError as error:
            ring(self.folder, failure=str(error))
            return
        try:
            self._spawn(argv, cwd, env)
        except (OSError, ValueError) as error:
            files.write_status(self.folder, "unstarted", None, False, _reason(error))
        else:
            ring(self.folder)
            self._watch()
        finally:
            for fifo in (files.STOP, files.INPUT):
                with suppress(OSError):
                    os.unlink(f"{self.folder}/{fifo}")
            os.close(self.keeper_lock)
            ring(self.folder)

    def _furnish(self, draft: str) -> None:
        files.write_room(draft, b" ")
        self.keeper_lock = files.lock(f"{draft}/{files.KEEPER_LOCK}")
        self.command_lock = files.lock(f"{draft}/{files.COMMAND_LOCK}")
        self.output = Writer(self.folder, files.create(f"{draft}/{files.OUTPUT}"))
        os.mkfifo(f"{draft}/{files.STOP}", 0o600)
        self.stops = os.open(f"{draft}/{files.STOP}", os.O_RDWR)
        if self.has_input:
            fifo = f"{draft}/{files.INPUT}"
            os.mkfifo(fifo, 0o600)
            self.input = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
            os.set_blocking(self.input, True)
            # Held open, so that the command sees no end of input between two senders.
            os.open(fifo, os.O_WRONLY)
        else:
            self.input = os.open(os.devnull, os.O_RDONLY)

    def _spawn(self, argv: list[bytes], cwd: bytes, env: dict[bytes, bytes]) -> None:
        self.signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # The keeper holds the writing end too, so the pipe never reads as ended.
        self.pipe, sink = os.pipe()
        os.set_blocking(self.pipe, False)
        moves = ((self.input, 0), (sink, 1), (sink, 2), (self.command_lock, COMMAND_LOCK_FD))
        try:
            os.chdir(cwd)
            shell = spawn(argv, env, moves, RESTORED)
        finally:
            os.close(self.command_lock)
            os.close(self.input)
        self.family = Family(shell, self.adopts)
        if self.timeout is not None:
            self.deadline = time.monotonic() + self.timeout

    def _watch(self) -> None:
        while True:
            stop_asked = self._sleep()
            # Reaping comes first: a command that has finished keeps its result and all its output.
            self.family.reap()
            self._drain()
            now = time.monotonic()
            if not self.family.alive or now >= self.stopping_since + GIVE_UP_SECONDS:
                self._report()
                return
            if self.family.code is not None:
                self.deadline = NEVER
            if self.stopping_since == NEVER and (stop_asked or now >= self.deadline):
                self.stopping_since, self.deadline, self.report_at = now, NEVER, NEVER
                if self.family.code is None:
                    self.how = "stopped" if stop_asked else "timed-out"
            self._do_what_is_due(now)

    def _do_what_is_due(self, now: float) -> None:
        if now >= self.stopping_since + GRACE_SECONDS:
            self.family.kill()
        elif now >= self.stopping_since:
            self.family.terminate()
        elif self.family.code is not None and not self.reported:
            self.report_at = min(self.report_at, now + LINGER_SECONDS)
            if now >= self.report_at:
                self._report()
                self.report_at, self.ring_at = NEVER, now
        if now >= self.ring_at:
            self.ring_at = NEVER
            ring(self.folder)

    def _sleep(self) -> bool:
        """Waits until there is something to do, and says whether it is a stop."""
        wait = min(self.deadline, self.report_at, self.ring_at) - time.monotonic()
        is_unsignalled = self.family.code is not None and not self.adopts
        if self.stopping_since != NEVER or is_unsignalled or self.output.held:
            wait = min(wait, TICK_SECONDS)
        sources = [self.pipe, self.signals, self.stops]
        ready, _, _ = select.select(sources, [], [], max(0, min(wait, 3600)))
        for source in ready:
            if source != self.pipe:
                os.read(source, 4096)
        return self.stops in ready

    def _drain(self) -> None:
        data = b""
        with suppress(BlockingIOError):
            data = os.read(self.pipe, PIPE_BYTES)
        if data or self.output.held:
            self.output.write(data)
            self.ring_at = min(self.ring_at, time.monotonic() + TICK_SECONDS)

    def _report(self) -> None:
        if self.reported:
            return
        self.reported = True
        notes = [f"after {self.timeout:g} s"] if self.how == "timed-out" else []
        if self.output.failure:
            notes.append(f"(the output is cut short: {self.output.failure})")
        # A status that survives a power cut must find its output there.
        self.output.seal()
        # With no status the job reads as lost, but what it left running still needs its keeper.
        with suppress(OSError):
            family = self.family
            files.write_status(self.folder, self.how, family.code, family.alive, " ".join(notes))


def _reason(error: OSError | ValueError) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.strerror}: {os.fsdecode(error.filename)}"
    return str(error)
