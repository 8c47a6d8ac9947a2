"""Snapshots of a folder: all of it but caches, build products and installed dependencies.

`capture` takes one into a `store`, `changes` compares two, and `restore` puts files back.
"""

from treadle.workspace.snapshots.capture import is_too_wide, take, uncopied, why_no_copy
from treadle.workspace.snapshots.pruning import drop, prune
from treadle.workspace.snapshots.store import Snapshot, SnapshotStore, store_at, store_for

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
