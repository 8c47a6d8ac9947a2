"""The time from start to the first request, in a new home, and that request's size."""

from fractions import Fraction
from statistics import median

from bench.contestants import codex, pi, pydantic_ai, treadle_run
from bench.reading import Contestant, read_for, warm_up
from bench.table import Row

PIS_TOOLS = "read,write,edit,bash"


async def measure(quick: bool) -> list[Row]:
    count = 1 if quick else 9
    contestants = (treadle_run, pi, codex, pydantic_ai)
    await warm_up(*contestants)
    # They take turns, so that a busy moment on the machine falls on all alike.
    rounds = [[await _seconds(each) for each in contestants] for _ in range(count)]
    ours, pis, codexs, pydantics = map(median, zip(*rounds, strict=True))
    our_bytes = await _bytes(lambda url: treadle_run(url, "--tools", PIS_TOOLS))
    default, codex_bytes = await _bytes(treadle_run), await _bytes(codex)
    start = f"Start to first request, median of {count}"
    size = f"First request with `--tools {PIS_TOOLS}`"
    return [
        Row(start, "s", ours, ("pi", pis), Fraction(1, 2)),
        Row(start, "s", ours, ("Codex", codexs), Fraction(1)),
        Row(start, "s", ours, ("pydantic-ai", pydantics)),
        Row(size, "B", our_bytes, ("pi", await _bytes(pi)), Fraction(1)),
        Row(
            "First request with the default tools", "B", default, ("Codex", codex_bytes), under=9000
        ),
    ]


async def _seconds(contestant: Contestant) -> float:
    trial = await read_for(contestant, steps=0)
    return trial.first_request.time - trial.used.began


async def _bytes(contestant: Contestant) -> int:
    return (await read_for(contestant, steps=0)).first_request.size
