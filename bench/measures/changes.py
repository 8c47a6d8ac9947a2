"""How long the review page of 300 files and 20,000 changed lines takes to come, and to show.

A scripted run makes the change a file a step, in a worktree and then in the checkout. Each request
is the first that a new daemon gets. Meanwhile a second client keeps asking for something small, to
see if it has to wait.
"""

import asyncio
import html
import re
import shutil
import statistics
import time

import aiohttp

from bench.contestants import treadle
from bench.daemons import new_daemon
from bench.install import BenchError
from bench.place import Place, fresh_place
from bench.repositories import commit_all
from bench.server import serve
from bench.table import Row
from treadle.testing import Turn, call, say

PAGE = "/sessions/s/changes"
# Each file has this many functions, of which every other gets a line changed and one added.
FUNCTIONS = 46
ROUNDS = 3
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


async def measure(quick: bool) -> list[Row]:
    files, rounds = (10, 1) if quick else (300, ROUNDS)
    branch = await _measure(files, rounds, worktree=True)
    return branch + await _measure(files, rounds, worktree=False)


async def _measure(files: int, rounds: int, *, worktree: bool) -> list[Row]:
    with fresh_place() as place:
        await _make_change(place, files, ["--worktree"] * worktree)
        trials = []
        for _ in range(rounds):
            async with new_daemon(place) as (_, http):
                trials.append(await _first_request(http))
        colds, waits, pages = zip(*trials, strict=True)
        cold, lines = statistics.median(colds), _count_lines(pages[-1], files)
        if not worktree:
            name = "The same page for a session in the checkout, first request"
            return [Row(name, "s", cold, under=1)]
        name = f"Review page of {files} files and {lines:,} changed lines, first request"
        rows = [
            Row(name, "s", cold, under=1),
            Row("Longest wait of another request meanwhile", "ms", statistics.median(waits)),
        ]
        async with new_daemon(place) as (url, http):
            await _first_request(http)
            return rows + await _in_chromium(url, dict(http.headers), rounds)


def _source(number: int, changed: bool) -> str:
    def function(at: int) -> str:
        body = f'    total = sum(each.size for each in items if each.kind == "{number}-{at}")\n'
        if changed and at % 2:
            body = body.replace("size", "weight") + f"    log.debug('{number} {at}: %s', total)\n"
        head = f'def total_{at}(items: list[Item]) -> int:\n    """Adds up kind {at}."""\n'
        return f"{head}{body}    return total\n\n\n"

    return "".join(map(function, range(FUNCTIONS)))


def _path(number: int) -> str:
    return f"src/package_{number // 20}/module_{number}.py"


async def _make_change(place: Place, files: int, where: list[str]) -> None:
    for number in range(files):
        (file := place.work / _path(number)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(_source(number, False))
    commit_all(place.work)
    turns = (
        call("read", path=path, limit=1) + call("write", path=path, content=_source(number, True))
        for number, path in enumerate(map(_path, range(files)))
    )

    async def reply(body: bytes) -> Turn:
        return next(turns, say("Weigh the items"))

    async with serve(reply) as server:
        flags = ["--model", "openai-chat/scripted", "--base-url", server.url, "--until", "true"]
        flags += ["--session", "s", *where, "--context-window", str(10**8)]
        await place.run(treadle("run", *flags, "Weigh the items."))


async def _first_request(http: aiohttp.ClientSession) -> tuple[float, float, str]:
    """Returns its seconds, the milliseconds of the slowest request beside it, and the page."""

    async def get(path: str) -> tuple[float, str]:
        began = time.perf_counter()
        async with http.get(path) as response:
            text = await response.text()
        return time.perf_counter() - began, text

    page, waits = asyncio.create_task(get(PAGE)), [0.0]
    while not (await asyncio.wait([page], timeout=0.02))[0]:
        waits.append((await get("/healthz"))[0])
    return page.result()[0], 1000 * max(waits), page.result()[1]


def _count_lines(page: str, files: int) -> int:
    """Counts the changed lines, each of which has to be in the page, under a link to its step."""
    shown = set(map(html.unescape, re.findall(r"<(?:ins|del) [^>]*><code>(.*)</code>", page)))
    wanted = set[str]()
    for number in range(files):
        wanted |= set(_source(number, False).split("\n")) ^ set(_source(number, True).split("\n"))
    if shown != wanted:
        raise BenchError(f"the page lacks {len(wanted - shown)} of {len(wanted)} changed lines")
    if len(steps := set(re.findall(r"#event-\d+", page))) != files:
        raise BenchError(f"the page links to {len(steps)} of {files} steps")
    return len(wanted)


async def _in_chromium(url: str, headers: dict[str, str], rounds: int) -> list[Row]:
    from playwright.async_api import async_playwright

    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        raise BenchError("it needs Chromium")
    shown, coloured, last = [], [], []
    async with async_playwright() as driver:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = await driver.chromium.launch(executable_path=program, args=quiet)
        for _ in range(rounds):
            page = await browser.new_page(extra_http_headers=headers)
            began = time.perf_counter()
            await page.goto(url + PAGE)
            await page.evaluate(PAINTED)
            shown.append(time.perf_counter() - began)
            await page.wait_for_function("() => document.querySelector('.line .w')")
            coloured.append(time.perf_counter() - began)
            began = time.perf_counter()
            await page.evaluate("[...document.querySelectorAll('#tree a')].at(-1).click()")
            await page.wait_for_function("() => document.querySelector('.file:last-child .w')")
            last.append(time.perf_counter() - began)
            await page.close()
        await browser.close()
    return [
        Row("Until Chromium has loaded and drawn all of it", "s", statistics.median(shown)),
        Row("Until its first screen has colours", "s", statistics.median(coloured)),
        Row("A jump to its last file, until that has colours", "s", statistics.median(last)),
    ]
