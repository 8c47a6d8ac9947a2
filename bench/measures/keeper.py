"""What the keeper adds to a bare spawn, with no sandbox, as in `full` mode."""

import json
from statistics import median

from bench.contestants import treadle_program
from bench.place import fresh_place
from bench.table import Row


async def measure(quick: bool) -> list[Row]:
    count = 20 if quick else 200
    with fresh_place() as place:
        await place.run(treadle_program("treadle_spawns.py", str(count)))
        pairs = json.loads((place.work / "spawns.json").read_text())
    bare, kept = (1000 * median(times) for times in zip(*pairs, strict=True))
    name = f"`echo` under the keeper, median of {count}"
    return [
        Row(name, "ms", kept, ("a bare spawn", bare)),
        Row("What the keeper adds to that", "ms", kept - bare, under=5),
    ]
