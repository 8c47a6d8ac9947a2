"""Going back to the shell, as Ctrl+Z does.

A stopped process keeps its locks, so it would look like a living runner: nobody could stop, answer
or resume its runs, and a write in flight would lock the store. So it lets go of them all first.
"""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from treadle import slash
from treadle.client import queries
from treadle.client.takeover import take_over
from treadle.core.errors import TreadleError

POLL_SECONDS = 0.05


def has_a_shell() -> bool:
    """Whether a shell started this process as a job. Otherwise nothing could continue it."""
    return os.getpgrp() != os.getsid(0)


@asynccontextmanager
async def runs_let_go(context: slash.CommandContext) -> AsyncIterator[list[str]]:
    """Gives the sessions that were let go. Afterwards it takes those that nobody else has."""
    runtime = context.runtime
    roots: dict[str, None] = {}
    try:
        while drivers := list(runtime.drivers.values()):
            for driver in drivers:
                roots[driver.session.row.root] = None
                driver.pause()
            await asyncio.wait([driver.task for driver in drivers])
        yield list(roots)
    finally:
        for root in roots:
            # Opening the session reports what keeps it from running.
            with suppress(TreadleError):
                if row := await queries.get(runtime, root):
                    await take_over(runtime, row, context.caller)


def parting_words(sessions: list[str]) -> str:
    words = "Treadle is suspended, and `fg` brings it back.\n"
    if sessions:
        words += "The run waits, and its commands go on. `bg` carries it on, and so does\n"
    return words + "".join(f"  treadle resume {each}\n" for each in sessions)


def stop_job() -> None:
    """Stops every process of the shell's job, such as a `uv run`. Returns when it is continued."""
    with _by_default(signal.SIGTSTP, signal.SIGTERM, signal.SIGHUP):
        os.killpg(os.getpgrp(), signal.SIGTSTP)


async def until_in_foreground() -> None:
    """Waits out a `bg`, after which the terminal is still the shell's."""
    with _by_default(signal.SIGTERM, signal.SIGHUP), suppress(OSError):
        while os.tcgetpgrp(0) != os.getpgrp():
            await asyncio.sleep(POLL_SECONDS)


@contextmanager
def _by_default(*numbers: signal.Signals) -> Iterator[None]:
    """Lets signals act at once. The usual way out needs the terminal, and dying loses nothing."""
    before = {number: signal.signal(number, signal.SIG_DFL) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
