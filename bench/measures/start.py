"""The time from start to the first request, in a new home and again in it, and that request's size.

A first start also sets the home up, which most of a user's starts do not.
"""

import shutil
from fractions import Fraction
from statistics import median

from bench.contestants import (
    LAST_RELEASE,
    codex,
    codex_binary,
    last_release,
    pi,
    pydantic_ai,
    treadle_run,
)
from bench.place import Place, fresh_place
from bench.reading import Contestant, read_for, seconds_to_request
from bench.repositories import SMALL, check_out
from bench.server import serve
from bench.table import Row
from treadle.testing import Turn, say

PIS_TOOLS = "read,write,edit,bash"
PEERS: dict[str, Contestant] = {
    "pi": pi,
    "Codex": codex,
    "Codex's binary alone": codex_binary,
    "pydantic-ai": pydantic_ai,
    LAST_RELEASE: last_release,
}
TARGETS = {
    "a new home": {"pi": Fraction(1, 2), "Codex": Fraction(1)},
    "a used home": {"Codex's binary alone": Fraction(1)},
}


async def measure(quick: bool) -> list[Row]:
    count = 1 if quick else 9
    contestants = (treadle_run, *PEERS.values())
    with fresh_place() as place:
        check_out(SMALL, place.work)
        # They take turns, so that a busy moment on the machine falls on all alike.
        # The first round only warms the caches.
        _, *rounds = [
            [await _two_starts(place, each) for each in contestants] for _ in range(count + 1)
        ]
    rows = []
    for start, (home, targets) in enumerate(TARGETS.items()):
        ours, *theirs = (median(pair[start] for pair in each) for each in zip(*rounds, strict=True))
        name = f"Start to first request in {home}, median of {count}"
        for peer, seconds in zip(PEERS, theirs, strict=True):
            rows.append(Row(name, "s", ours, (peer, seconds), targets.get(peer)))
    return rows + await _sizes()


async def _two_starts(place: Place, contestant: Contestant) -> list[float]:
    async def reply(body: bytes) -> Turn:
        return say("Done.")

    shutil.rmtree(place.home)
    place.home.mkdir()
    async with serve(reply) as server:
        command = contestant(server.url)
        return [await seconds_to_request(place, server, command) for _ in range(2)]


async def _sizes() -> list[Row]:
    contestants = (lambda url: treadle_run(url, "--tools", PIS_TOOLS), pi, treadle_run, codex)
    four, pis, default, codexs = [
        (await read_for(each, steps=0)).first_request.size for each in contestants
    ]
    return [
        Row(f"First request with `--tools {PIS_TOOLS}`", "B", four, ("pi", pis), Fraction(1)),
        Row("First request with the default tools", "B", default, ("Codex", codexs), under=9000),
    ]
