"""Records of the git folders that a run can write, so that undo can restore refs and indexes.

`record` copies bytes and starts no process. What they mean is worked out only by `between`, so a
ref that was packed or an index that was refreshed is no change.
"""

from treadle.workspace.git_state.archive import drop, prune
from treadle.workspace.git_state.capture import protected_paths, record, unshare
from treadle.workspace.git_state.changes import GitChange, between
from treadle.workspace.git_state.restore import apply, conflicts, repair_objects

__all__ = [
    "GitChange",
    "apply",
    "between",
    "conflicts",
    "drop",
    "protected_paths",
    "prune",
    "record",
    "repair_objects",
    "unshare",
]
