"""How long the web page's inbox and session list take, with many sessions in the store.

A real daemon serves the first page of each over loopback. The sessions are a hundred days' worth,
each with a run and its spend, and the latest wait on a question. The figure is the median.
"""

import statistics
import time

import aiohttp

from bench.daemons import new_daemon
from bench.install import BenchError
from bench.place import fresh_place
from bench.table import Row
from treadle.core import events as ev
from treadle.core.content import Text, Usage
from treadle.core.grant import RunSettings
from treadle.store import log, sessions, spend
from treadle.store.database import Tx

MODEL = "openai-chat/scripted"
SPAN_SECONDS = 100 * 86_400
WAITING = 20
PAGES = {"inbox": "/", "session list's first page": "/sessions"}


async def measure(quick: bool) -> list[Row]:
    stored, requests = (200, 3) if quick else (10_000, 31)
    with fresh_place() as place:
        await place.fill_store(_fill, str(place.work), stored)
        rows = []
        async with new_daemon(place) as (_, http):
            for name, path in PAGES.items():
                took = statistics.median([await _ms(http, path) for _ in range(requests)])
                rows.append(Row(f"Web {name}, {stored:,} sessions", "ms", took, under=100))
    return rows


async def _ms(http: aiohttp.ClientSession, path: str) -> float:
    began = time.perf_counter()
    async with http.get(path) as response:
        if "Task 0" not in await response.text():
            raise BenchError(f"{path} does not show the latest session")
    return 1000 * (time.perf_counter() - began)


def _fill(tx: Tx, cwd: str, stored: int) -> None:
    usage, now = Usage(5000, 0, 200, 0.02), time.time()
    for number in range(stored):
        sessions.create(tx, id := f"s{number}", "chat", f"Task {number}")
        began = [ev.RunStarted(RunSettings(cwd, MODEL, budget=id)), ev.Message("Go.")]
        asks = [ev.Question(f"q{number}", "ask", "Which?"), ev.Parked("waiting")]
        ends = [ev.Reply(MODEL, (Text("Done."),), usage), ev.RunEnded("completed", "Done.")]
        log.append(tx, sessions.acquire(tx, id, None), began + (asks if number < WAITING else ends))
        spend.add(tx, spend.Charge(id, id, cwd, MODEL, usage))
        at = now - SPAN_SECONDS * number / stored
        tx.run("UPDATE sessions SET created = ?, updated = ? WHERE id = ?", at, at, id)
