"""What every front end can do with loops, and the daemon's part in firing them."""

from treadle.loops.operations import (
    add,
    definition_of,
    edit,
    pause,
    remove,
    resume,
    reword,
    validated,
)
from treadle.loops.queries import (
    FIRED_HEADS,
    HEADS,
    HIDDEN,
    MAX_TIMES,
    Fired,
    Standing,
    fired,
    history,
    listed,
    standing,
    upcoming,
)
from treadle.loops.scheduler import keep_firing
from treadle.loops.triggers import MAX_WEBHOOK_BYTES, BadSignature, fire_webhook, run_now

__all__ = [
    "FIRED_HEADS",
    "HEADS",
    "HIDDEN",
    "MAX_TIMES",
    "MAX_WEBHOOK_BYTES",
    "BadSignature",
    "Fired",
    "Standing",
    "add",
    "definition_of",
    "edit",
    "fire_webhook",
    "fired",
    "history",
    "keep_firing",
    "listed",
    "pause",
    "remove",
    "resume",
    "reword",
    "run_now",
    "standing",
    "upcoming",
    "validated",
]
