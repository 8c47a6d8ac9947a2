"""The terminal UI: the time until it takes typing, and the keyboard's lag under a stream.

Each program runs on a pseudo-terminal. It is ready when it draws a character that was typed.
"""

import asyncio
import itertools
import json
import os
import sys
import termios
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from fractions import Fraction
from statistics import median

from aiohttp import web

from bench.contestants import CONTEXT_WINDOW, LAST_RELEASE, last_release, pi, treadle_run
from bench.install import BenchError
from bench.place import Command, Place, fresh_place
from bench.repositories import SMALL, check_out
from bench.server import listen
from bench.table import Row
from treadle.core import events as ev
from treadle.core.content import Text, ToolCall
from treadle.core.grant import RunSettings
from treadle.store import log, sessions
from treadle.store.database import Tx
from treadle.testing import say
from treadle.testing.apis.base import Api
from treadle.testing.stream import encode

SIZE = (40, 120)
PATIENCE_SECONDS = 60
RETYPE_SECONDS = 0.01
KEY_SECONDS = 0.05
FRAMES_A_SECOND = 200
NEWEST, STREAMED = "NEWEST", "STREAMED"
PROSE = (
    "The cause is in `total()`, which adds **floats**, so that the cents drift apart.\n\n"
    "- Sum the prices as decimals.\n- Round once, at the end.\n\n"
    "```python\ndef total(prices):\n    return sum(map(Decimal, prices))\n```\n\n"
)
# The child takes the pseudo-terminal as its own, as it would under a shell, and says when it began.
LOGIN = (
    "import os, sys, time; os.login_tty(0); "
    "open(sys.argv[1], 'w').write(str(time.monotonic())); os.execv(sys.argv[2], sys.argv[2:])"
)


async def measure(quick: bool) -> list[Row]:
    count, events, keys = (1, 600, 10) if quick else (9, 10_000, 200)
    with (
        fresh_place() as empty,
        fresh_place() as long,
        fresh_place() as theirs,
        fresh_place() as old,
    ):
        for place in (empty, long, theirs, old):
            check_out(SMALL, place.work)
        async with listen(_stream_for_ever) as url:
            await _fill(long, url, events)
            ours = _interactive(treadle_run(url), "run")
            continued = replace(ours, words=[*ours.words, "-c"])
            trials = [(empty, ours, ""), (long, continued, NEWEST)]
            trials.append((theirs, _interactive(pi(url), "-p"), ""))
            trials.append((old, _interactive(last_release(url), "run"), ""))
            # They take turns, and the first round only warms the caches.
            rounds = [[await _ready(*trial) for trial in trials] for _ in range(count + 1)]
            new, opened, pis, olds = map(median, zip(*rounds[1:], strict=True))
            lags = sorted(await _lags_ms(long, continued, keys))
    ready = f"Ready for typing, median of {count}"
    lag = f"Key to screen while a reply streams into {events:,} events"
    return [
        Row(ready, "s", new, ("pi", pis), Fraction(1)),
        Row(ready, "s", new, (LAST_RELEASE, olds)),
        Row(f"Opening {events:,} events", "s", opened, ("an empty session", new), Fraction(2)),
        Row(f"{lag}: median of {keys}", "ms", median(lags), under=50),
        Row(f"{lag}: 95th percentile", "ms", lags[keys * 95 // 100], under=100),
    ]


def _interactive(command: Command, dropped: str) -> Command:
    """Without its prompt, and the word that makes it print and exit."""
    return replace(command, words=[word for word in command.words[:-1] if word != dropped])


class Tty:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._output = bytearray()
        self._read = asyncio.Event()

    def read(self) -> None:
        with suppress(OSError):
            self._output += os.read(self._descriptor, 1 << 16)
        self._read.set()

    def type(self, text: str) -> None:
        os.write(self._descriptor, text.encode())

    async def shown(self, text: str) -> None:
        while text.encode() not in self._output:
            self._read.clear()
            await self._read.wait()

    async def echo(self, character: str) -> None:
        del self._output[:]
        self.type(character)
        await self.shown(character)

    async def ready(self) -> None:
        """What is typed too early may be thrown away, or echoed by the terminal itself."""
        while "§".encode() not in self._output:
            if not termios.tcgetattr(self._descriptor)[3] & termios.ECHO:
                self.type("§")
            await asyncio.sleep(RETYPE_SECONDS)


@asynccontextmanager
async def _on_terminal(place: Place, command: Command) -> AsyncIterator[Tty]:
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, SIZE)
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-ISc", LOGIN, place.root / "began", *command.words),
        cwd=place.work,
        env=place.furnish(command) | {"TERM": "xterm-256color"},
        stdin=theirs,
    )
    tty, loop = Tty(ours), asyncio.get_running_loop()
    loop.add_reader(ours, tty.read)
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            yield tty
    except TimeoutError:
        raise BenchError(f"{command.words[0]} did not draw what it should") from None
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()
        loop.remove_reader(ours)
        os.close(ours)
        os.close(theirs)


async def _ready(place: Place, command: Command, showing: str) -> float:
    async with _on_terminal(place, command) as tty:
        await tty.ready()
        await tty.shown(showing)
        return time.monotonic() - float((place.root / "began").read_text())


async def _lags_ms(place: Place, command: Command, keys: int) -> list[float]:
    lags = []
    async with _on_terminal(place, command) as tty:
        await tty.ready()
        tty.type("\r")
        await tty.shown(STREAMED)
        for number in range(keys):
            began = time.monotonic()
            await tty.echo(chr(0x4E00 + number))
            lags.append((time.monotonic() - began) * 1000)
            await asyncio.sleep(KEY_SECONDS)
        # The figures stand only if the reply is still arriving.
        await tty.echo("¶")
        await tty.shown(STREAMED)
    return lags


async def _fill(place: Place, url: str, events: int) -> None:
    settings = RunSettings(
        str(place.work.resolve()), "openai-chat/scripted", url, context_window=CONTEXT_WINDOW
    )

    def write(tx: Tx) -> None:
        sessions.create(tx, "long", "chat", "A long session")
        lease = sessions.acquire(tx, "long", None)
        for number in range(0, events, 6):
            call = ToolCall("read", '{"path": "cart.py"}', f"c{number}", f"w{number}")
            answer = PROSE.replace("cents", f"{number} cents") + NEWEST * (number + 6 >= events)
            run = [
                ev.RunStarted(settings),
                ev.Message(f"Look at failure {number}."),
                ev.Reply(settings.model, (call,)),
                ev.ToolResult(call.id, "a line of the file\n" * 50),
                ev.Reply(settings.model, (Text(answer),)),
                ev.RunEnded("completed"),
            ]
            log.append(tx, lease, run)

    await place.fill_store(write)


async def _stream_for_ever(api: Api, request: web.BaseRequest) -> web.StreamResponse:
    """Streams Markdown, a word at a time, for as long as anyone listens."""
    await request.content.read()
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    (frame,) = (each for each in encode(api, say("@"), b"") if b'"@"' in each)
    with suppress(ConnectionError):
        for number in itertools.count():
            for word in f"{STREAMED} {number}. {PROSE}".split(" "):
                await response.write(frame.replace(b'"@"', json.dumps(word + " ").encode()))
                await asyncio.sleep(1 / FRAMES_A_SECOND)
    return response
