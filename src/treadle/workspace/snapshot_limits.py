"""How much a snapshot copies, and what it leaves out when there is more."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from itertools import pairwise

from treadle.workspace.snapshot_store import folders_above

# A larger file is in no tree, and so in no diff.
MAX_FILE_BYTES = 20_000_000
MAX_COPIED_FILE_BYTES = 1_000_000_000
# These two count the untracked files that are new to one snapshot.
MAX_FILES = 50_000
MAX_BYTES = 1_000_000_000
# A file up to this size may be source code. It is left out only together with its folder.
SMALL_FILE_BYTES = 100_000
# A file that has cost this much in copies is not copied again until it has been left alone.
MAX_RECOPIED_BYTES = 2_000_000_000
QUIET_SECONDS = 600
# A part with this share of a folder's weight is left out rather than the whole folder.
PART_SHARE = 0.05
# What takes less than this share of a limit is not worth leaving out.
MIN_WEIGHT = 0.005

TOO_LARGE = "it is too large to copy"
TOO_BUSY = "it is large, and changes too often to copy"
BUILT = "it is a large build product"
NO_ROOM = "there is no room for a copy"
UNREADABLE = "it cannot be read"
OWN_OUTPUT = "it is Treadle's own output"


def excess(sizes: Mapping[str, int], max_bytes: int, is_new: Callable[[str], bool]) -> list[str]:
    """The files and folders to leave out so that the rest fits, the heaviest first.

    A folder goes whole only if it `is_new`, and so holds nothing that has been kept or tracked.
    """
    count, total = len(sizes), sum(sizes.values())
    if count <= MAX_FILES and total <= max_bytes:
        return []
    counts, totals = Counter[str](), Counter[str]()
    parts = defaultdict[str, set[str]](set)
    chains: dict[str, list[str]] = {}
    for path, size in sizes.items():
        folder = path[: path.rfind("/") + 1]
        if folder not in chains:
            chain = chains[folder] = ["", *filter(is_new, folders_above(path))]
            for outer, inner in pairwise(chain):
                parts[outer].add(inner)
        for each in chains[folder]:
            counts[each] += 1
            totals[each] += size
        if size > SMALL_FILE_BYTES:
            parts[chains[folder][-1]].add(path)
            counts[path], totals[path] = 1, size

    def weight(path: str) -> float:
        too_many, too_large = counts[""] > MAX_FILES, totals[""] > max_bytes
        return too_many * counts[path] / MAX_FILES + too_large * totals[path] / max(max_bytes, 1)

    chosen = []
    while weight("") and parts[""]:
        way = ["", max(sorted(parts[""]), key=weight)]
        while part := max(sorted(parts[way[-1]]), key=weight, default=""):
            if weight(part) < PART_SHARE * weight(way[-1]):
                break
            way.append(part)
        # What is left is a heap of small files in folders that have to stay.
        if weight(way[-1]) < MIN_WEIGHT:
            break
        chosen.append(path := way.pop())
        parts[way[-1]].remove(path)
        for each in way:
            counts[each] -= counts[path]
            totals[each] -= totals[path]
    return [path for path in chosen if not any(each in chosen for each in folders_above(path))]
