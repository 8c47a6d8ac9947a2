"""Snapshots of a folder: all of it but caches, build products and installed dependencies.

`capture` takes one into a `store`, `changes` compares two, and `restore` puts files back.
"""

from typing import TYPE_CHECKING

from treadle.util.lazy import lazy_exports

if TYPE_CHECKING:
    from treadle.workspace.snapshots.capture import is_too_wide, take, uncopied, why_no_copy
    from treadle.workspace.snapshots.pruning import drop, prune
    from treadle.workspace.snapshots.store import Snapshot, SnapshotStore, store_at, store_for
else:
    # A run needs these at its first effect, and not for its first request.
    __getattr__ = lazy_exports(
        __name__,
        {
            "capture": ("is_too_wide", "take", "uncopied", "why_no_copy"),
            "pruning": ("drop", "prune"),
            "store": ("Snapshot", "SnapshotStore", "store_at", "store_for"),
        },
    )

__all__ = [
    "Snapshot",
    "SnapshotStore",
    "drop",
    "is_too_wide",
    "prune",
    "store_at",
    "store_for",
    "take",
    "uncopied",
    "why_no_copy",
]
