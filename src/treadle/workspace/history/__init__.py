"""Records of the git folders that a run can write, and the way back to them.

`record` copies bytes and starts no process. What they mean is worked out only by `between`, so a
ref that was packed or an index that was refreshed is no change.
"""

from treadle.workspace.history.applying import apply, conflicts, mend
from treadle.workspace.history.comparing import Change, between
from treadle.workspace.history.pruning import drop, prune
from treadle.workspace.history.recording import out_of_reach, record, unshare

__all__ = [
    "Change",
    "apply",
    "between",
    "conflicts",
    "drop",
    "mend",
    "out_of_reach",
    "prune",
    "record",
    "unshare",
]
