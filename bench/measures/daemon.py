"""The idle daemon's CPU and memory, with many loops and parked sessions in its store.

The daemon makes its first clean-up, and is then left alone. The figures are those of its own
/metrics, which has them on Linux.
Each session is parked on a question, and one in ten has a message that must wait.
"""

import asyncio
import time

import aiohttp

from bench.daemons import new_daemon
from bench.install import BenchError
from bench.place import fresh_place
from bench.table import Row
from treadle.cleanup.feature import STAMP
from treadle.core import events as ev
from treadle.core.grant import RunSettings
from treadle.core.mail import Say
from treadle.loops import definition, tables
from treadle.loops.schedule import Every
from treadle.store import log, mailbox, sessions
from treadle.store.database import Tx

PATIENCE_SECONDS = 120
DAY = 86_400


async def measure(quick: bool) -> list[Row]:
    parked, timed, seconds = (100, 10, 2) if quick else (10_000, 1000, 30)
    with fresh_place() as place:
        await place.fill_store(_fill, str(place.work), parked, timed)
        async with new_daemon(place) as (_, http):
            started = await _metrics(http)
            async with asyncio.timeout(PATIENCE_SECONDS):
                while not (place.home / ".treadle" / STAMP).exists():
                    await asyncio.sleep(0.1)
            before, began = await _metrics(http), time.monotonic()
            await asyncio.sleep(seconds)
            after, took = await _metrics(http), time.monotonic() - began
    if after.get('treadle_sessions{status="waiting"}') != parked:
        raise BenchError("the sessions did not stay parked")
    if "process_cpu_seconds_total" not in after:
        raise BenchError("the daemon knows its CPU and memory only on Linux")
    used = after["process_cpu_seconds_total"] - before["process_cpu_seconds_total"]
    cleaning = before["process_cpu_seconds_total"] - started["process_cpu_seconds_total"]
    idle = f"Idle daemon, {timed:,} loops and {parked:,} parked sessions"
    return [
        Row(f"{idle}: CPU over {seconds} s", "% of a core", 100 * used / took, under=1),
        Row(f"{idle}: memory", "MB", after["process_resident_memory_bytes"] / 1e6, under=100),
        Row("CPU for that daemon's clean-up, at its start and every six hours", "s", cleaning),
    ]


def _fill(tx: Tx, cwd: str, parked: int, timed: int) -> None:
    started = ev.RunStarted(RunSettings(cwd, "openai-chat/scripted"))
    for number in range(parked):
        sessions.create(tx, id := f"s{number}", "chat", "Parked")
        asked = [ev.Message("Go."), ev.Question(f"q{number}", "ask", "Which?")]
        log.append(tx, sessions.acquire(tx, id, None), [started, *asked, ev.Parked("waiting")])
        sessions.set_detached(tx, id)
        if number % 10 == 0:
            mailbox.post(tx, id, Say("One more thing."))
            mailbox.notice(tx, mailbox.pending_ids(tx, id))
    for number in range(timed):
        loop = definition.Loop(name=f"l{number}", prompt="Look.", cwd=cwd, trigger=Every(DAY))
        tables.add_loop(tx, definition.to_row(loop, time.time()))


async def _metrics(http: aiohttp.ClientSession) -> dict[str, float]:
    async with http.get("/metrics") as response:
        lines = (await response.text()).splitlines()
    samples = (line.rpartition(" ") for line in lines if not line.startswith("#"))
    return {name: float(value) for name, _, value in samples}
