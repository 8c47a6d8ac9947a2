"""A session of 150 images of 2 MB, all the same or all different: its store, and opening it."""

import random

from PIL import Image

from bench.contestants import treadle, treadle_run
from bench.install import BenchError
from bench.place import Place, fresh_place
from bench.reading import spelt_anew
from bench.server import serve
from bench.table import Row
from treadle.testing import Turn, call, say

# Noise does not compress, so a PNG of this side has 2 MB.
SIDE = 816
TARGET_MB = 150


async def measure(quick: bool) -> list[Row]:
    count = 10 if quick else 150
    return [*await _rows(count, different=False), *await _rows(count, different=True)]


async def _rows(count: int, different: bool) -> list[Row]:
    with fresh_place() as place:
        peaks = await _peaks(place, count, different)
        stored = sum(path.stat().st_size for path in place.home.rglob("store.db*")) / 1e6
    what = (
        f"{count} different images of 2 MB" if different else f"one 2 MB image read {count} times"
    )
    return [
        *(Row(f"Peak memory of {how}, {what}", "MB", mb, under=TARGET_MB) for how, mb in peaks),
        Row(f"The store with that session, its fork and its import, {what}", "MB", stored),
    ]


async def _peaks(place: Place, count: int, different: bool) -> list[tuple[str, float]]:
    read = 0

    async def reply(body: bytes) -> Turn:
        nonlocal read
        if read == count:
            return say("Done.")
        if different or not read:
            pixels = random.Random(read).randbytes(3 * SIDE * SIDE)
            Image.frombytes("RGB", (SIDE, SIDE), pixels).save(
                place.work / "a.png", compress_level=0
            )
        read += 1
        return call("read", path=spelt_anew("a.png", read)).with_usage(1000, 10)

    async with serve(reply) as server:
        run = treadle_run(server.url, "--session=s")
        await place.run(run)
        if read != count or max(each.size for each in server.arrivals) < 3 * SIDE * SIDE:
            raise BenchError(f"{read} of {count} images were read, or none was sent")
        peaks = [("a further run", (await place.run(run)).peak_mb)]
    file = str(place.root / "s.jsonl")
    for words in (["show", "s"], ["fork", "s"], ["export", "s", "-o", file], ["import", file]):
        used = await place.run(treadle(*words))
        peaks.append((f"`{words[0]}`", used.peak_mb))
    return peaks
