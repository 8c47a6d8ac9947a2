"""How much a snapshot copies, and what it leaves out when there is more."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from itertools import pairwise

from treadle.workspace.snapshots.store import folders_above

# A larger file is in no tree, and so in no diff.
MAX_FILE_BYTES = 20_000_000
MAX_COPIED_FILE_BYTES = 1_000_000_000
# These two count the untracked files that are new to one snapshot.
MAX_FILES = 50_000
MAX_BYTES = 1_000_000_000
# A file up to this size may be source code. It is left out only together with its folder.
SMALL_FILE_BYTES = 100_000
# A folder of data may have this many tracked files, such as .gitkeep, and still be left out.
MAX_PLACEHOLDERS = 5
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
NO_SPACE = "there is no room for a copy"
UNREADABLE = "it cannot be read"
OWN_OUTPUT = "it is Treadle's own output"


def excess(sizes: Mapping[str, int], max_bytes: int, may_go: Callable[[str], bool]) -> set[str]:
    """Chooses the files and folders to leave out so that the rest fits, the heaviest first.

    A folder is left out whole only if it `may_go`.
    """
    tally = _Tally(sizes, max_bytes, may_go)
    chosen, heap = set(), sorted((-tally.weight(each), each) for each in tally.parts[""])
    while heap and tally.is_over():
        way = ["", heapq.heappop(heap)[1]]
        while part := max(sorted(tally.parts[way[-1]]), key=tally.weight, default=""):
            if tally.weight(part) < PART_SHARE * tally.weight(way[-1]):
                break
            way.append(part)
        if tally.weight(way[-1]) >= MIN_WEIGHT:
            chosen.add(way[-1])
            tally.remove(way)
            if len(way) > 2:
                heapq.heappush(heap, (-tally.weight(way[1]), way[1]))
    chosen = {path for path in chosen if chosen.isdisjoint(folders_above(path))}
    # What is left lies loose in folders that have to stay.
    over, least = tally.bytes[""] - max_bytes, SMALL_FILE_BYTES * max_bytes / MAX_BYTES
    for path in sorted(sizes, key=sizes.__getitem__, reverse=True) if over > 0 else ():
        if over <= 0 or sizes[path] <= least:
            break
        if chosen.isdisjoint((path, *folders_above(path))):
            chosen.add(path)
            over -= sizes[path]
    return chosen


class _Tally:
    """The files and bytes in all (""), in each folder that may go, and in each heavy file."""

    def __init__(self, sizes: Mapping[str, int], max_bytes: int, may_go: Callable[[str], bool]):
        self._max_bytes = max_bytes
        self.files, self.bytes = Counter[str](), Counter[str]()
        self.parts = defaultdict[str, set[str]](set)
        chains: dict[str, list[str]] = {}
        for path, size in sizes.items():
            if (folder := path[: path.rfind("/") + 1]) not in chains:
                chains[folder] = ["", *filter(may_go, folders_above(path))]
                for outer, inner in pairwise(chains[folder]):
                    self.parts[outer].add(inner)
            for each in chains[folder]:
                self.files[each] += 1
                self.bytes[each] += size
            if size > PART_SHARE * max_bytes:
                self.parts[chains[folder][-1]].add(path)
                self.files[path], self.bytes[path] = 1, size

    def is_over(self) -> bool:
        return self.files[""] > MAX_FILES or self.bytes[""] > self._max_bytes

    def weight(self, path: str) -> float:
        """Returns the path's share of the limits that are passed."""
        by_count = self.files[path] / MAX_FILES if self.files[""] > MAX_FILES else 0
        by_size = self.bytes[path] / self._max_bytes if self.bytes[""] > self._max_bytes else 0
        return by_count + by_size

    def remove(self, way: list[str]) -> None:
        *above, path = way
        self.parts[above[-1]].remove(path)
        for each in above:
            self.files[each] -= self.files[path]
            self.bytes[each] -= self.bytes[path]
