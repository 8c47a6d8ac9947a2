"""Sees a run through in the foreground: its progress, its questions, signals and the exit code."""

import asyncio
import signal
import sys

import click

from treadle.cli.common import on_signals, print_json, tell, warn
from treadle.cli.progress import Progress
from treadle.cli.questions import ask_all, at_terminal
from treadle.client.session import Run, Session, in_frames, run_of
from treadle.core import events as ev
from treadle.core.text import plain
from treadle.runtime.driver import Driver
from treadle.runtime.result import Result
from treadle.runtime.runtime import Runtime
from treadle.sessions.caller import CallerResources
from treadle.sessions.steer import left_out_notices, unattended_notice

EXIT_CODES = {"completed": 0, "failed": 1, "waiting": 3, "limit": 4, "stopped": 130}

# What comes faster than this, as a stream's fragments do, is printed together.
FRAME_SECONDS = 0.03


class Foreground:
    """Watches one run. Make it before the run starts, so that an early signal reaches that."""

    def __init__(self, runtime: Runtime, as_json: bool) -> None:
        self.runtime, self.as_json = runtime, as_json
        self._signals = Signals(runtime)
        self.caller = CallerResources(attended=at_terminal() and not as_json)

    async def watch_new(self, driver: Driver) -> int:
        """Watches a run that has just begun. One for the fleet is only reported."""
        if not driver.session.row.fleet:
            return await self.watch(run_of(driver))
        await driver.left()
        return await report_handed_over(self.runtime, driver.session.id, "fleet", self.as_json)

    async def watch(self, run: Run) -> int:
        """Shows the run until it ends or parks, and returns the exit code."""
        result, progress = await self.follow(run)
        if self.as_json:
            print_json(result.to_dict())
        else:
            print_answer(result, on_screen=progress.last_text)
            progress.closing(result)
        return self.exit_code(result)

    async def follow(self, run: Run) -> tuple[Result, Progress]:
        """Shows the run until it ends or parks, and leaves the result for the caller to show."""
        progress = Progress(sys.stderr, run.session.id)
        self._signals.apply_to(run, progress)
        await self._follow(run, progress)
        await self._signals.settled()
        return await run.wait(), progress

    def exit_code(self, result: Result) -> int:
        return exit_code(result, self._signals.received)

    def shows(self, record: ev.Record, root: str) -> bool:
        return True

    async def _follow(self, run: Run, progress: Progress) -> None:
        # A run that was parked already has no new event to announce its question.
        attended = self.caller.attended and await self._ask(run, progress)
        async for record in in_frames(run, FRAME_SECONDS):
            if (shown := self.shows(record, run.session.id)) and self.as_json:
                print_json(record.to_dict())
            elif shown:
                progress.draw(record)
            if isinstance(record.event, ev.Question):
                attended = attended and await self._ask(run, progress)

    async def _ask(self, run: Run, progress: Progress) -> bool:
        """Puts the open questions. Unless all get answers, it lets go and returns False."""
        asking = asyncio.create_task(ask_all(self.runtime, run.session.id, progress))
        over = asyncio.create_task(run.wait())
        await asyncio.wait([asking, over], return_when=asyncio.FIRST_COMPLETED)
        over.cancel()
        if not (answered := not asking.cancel() and asking.result()):
            _let_go(self.runtime)
        return answered


class Signals:
    """Has Ctrl-C stop the run, and a second one let go of it, as SIGTERM and SIGHUP do."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._watched: tuple[Run, Progress] | None = None
        self.received: list[signal.Signals] = []
        self._stopping: asyncio.Task[None] | None = None
        on_signals(self._receive)

    def apply_to(self, run: Run, progress: Progress) -> None:
        self._watched = run, progress
        self._act()

    async def settled(self) -> None:
        """Waits for a stop, which may have jobs left to end, or have come as the run parked."""
        if self._stopping:
            await asyncio.wait([self._stopping])
            if not self._stopping.cancelled():
                self._stopping.result()

    def _receive(self, number: signal.Signals) -> None:
        self.received.append(number)
        self._act()

    def _act(self) -> None:
        if self._watched is None or not self.received:
            return
        if self.received == [signal.SIGINT]:
            run, progress = self._watched
            progress.stopping()
            self._stopping = asyncio.create_task(run.stop())
        else:
            if self._stopping:
                self._stopping.cancel()
            _let_go(self._runtime)


def _let_go(runtime: Runtime) -> None:
    for driver in runtime.drivers.values():
        driver.let_go()


async def see_off(runtime: Runtime, id: str, as_json: bool, *, resumed: bool = False) -> int:
    """Stays with a detached run until it is ready to be left, and returns the exit code.

    That is 0 unless the run has failed or asked before it was ready.
    """
    from treadle.client.readiness import wait_until_ready

    progress = Progress(sys.stderr, id)

    async def ask() -> bool:
        return at_terminal() and not as_json and await ask_all(runtime, id, progress)

    try:
        ready = await wait_until_ready(runtime, id, progress.draw, ask, resumed=resumed)
    except asyncio.CancelledError:
        progress.line(f"the run goes on in the daemon. To end it: treadle stop {id}")
        raise
    result = await Session(runtime, id).result()
    if ready or result.status in ("completed", "queued", "running", "interrupted"):
        return await report_handed_over(runtime, id, "daemon", as_json)
    if as_json:
        print_json(result.to_dict())
    else:
        print(plain(id), flush=True)
        progress.closing(result)
    return EXIT_CODES[result.status]


async def report_handed_over(runtime: Runtime, id: str, to: str, as_json: bool) -> int:
    from treadle.client.store import database_url

    if to == "fleet" and not database_url(runtime.env):
        warn("TREADLE_DATABASE_URL is not set, so only a worker in this home can take the run")
    if notice := await unattended_notice(runtime, id):
        tell(notice)
    for text in await left_out_notices(runtime, id):
        tell(text)
    if as_json:
        print_json((await Session(runtime, id).result()).to_dict())
    else:
        click.echo(id)
        tell(f"handed to the {to} · watch it with: treadle show {id} --follow")
    return 0


def print_answer(result: Result, on_screen: str = "") -> None:
    if result.status != "completed" or not result.text:
        return
    if not sys.stdout.isatty():
        print(result.text, flush=True)
    elif not (sys.stderr.isatty() and result.text == on_screen):
        print(plain(result.text), flush=True)


def exit_code(result: Result, received: list[signal.Signals]) -> int:
    if result.status == "queued" and not received:
        return 0
    return EXIT_CODES.get(result.status, 128 + (received[-1] if received else signal.SIGTERM))
