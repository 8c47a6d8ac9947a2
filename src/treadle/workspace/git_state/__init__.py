"""Records of the git folders that a run can write, so that undo can restore refs and indexes.

`record` copies bytes and starts no process. What they mean is worked out only by `between`, so a
ref that was packed or an index that was refreshed is no change.
"""

from typing import TYPE_CHECKING

from treadle.util.lazy import lazy_exports

if TYPE_CHECKING:
    from treadle.workspace.git_state.archive import drop, prune
    from treadle.workspace.git_state.capture import (
        LARGE_PACK_BYTES,
        protected_paths,
        record,
        unshare,
    )
    from treadle.workspace.git_state.changes import GitChange, between
    from treadle.workspace.git_state.restore import apply, conflicts, repair_objects
else:
    # A run needs these at its first effect, and not for its first request.
    __getattr__ = lazy_exports(
        __name__,
        {
            "archive": ("drop", "prune"),
            "capture": ("LARGE_PACK_BYTES", "protected_paths", "record", "unshare"),
            "changes": ("GitChange", "between"),
            "restore": ("apply", "conflicts", "repair_objects"),
        },
    )

__all__ = [
    "LARGE_PACK_BYTES",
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
