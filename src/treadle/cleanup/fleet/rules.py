"""Decides what stays of a fleet session, from facts alone.

Each rule returns the reason why a thing stays, or "" if it goes. Whatever goes can be had again
from the remote, is nobody's work, or has outlived a stated time. No rule removes a branch.
"""

from typing import Literal

from treadle.core.content import Value

HOUR, DAY = 3600.0, 24 * 3600.0
# A clone that no log names may still be in the making.
UNRECORDED_SECONDS = HOUR
# A clone that its session has left may have the changes of a command that was lost with it.
LEFT_SECONDS = DAY
# A mirror drops no object, so one of this age is made anew.
MIRROR_SECONDS = 30 * DAY


class SweepOptions(Value, frozen=True):
    """What one clean-up was asked for."""

    older_than: float
    dry_run: bool = False
    # Nobody asked for it, so age alone frees no work of a run that did not complete.
    automatic: bool = False


class SessionFacts(Value, frozen=True):
    """What the store says of a session that has a workspace of its own."""

    id: str
    # It, or a session that works in its clone, is unfinished or has a message to act on.
    at_work: bool = False
    # The same, of any session of its tree.
    tree_at_work: bool = False
    # Its files are nobody's work: it is merged or chosen, a reviewer, or in an evaluation.
    spent: bool = False
    # Its work was discarded, or that of the root for which it was an attempt.
    discarded: bool = False
    # Its tree cannot be resumed, and has been idle for the clean-up's whole time.
    old: bool = False


class CloneFacts(Value, frozen=True):
    # The first three are by its session's log. With the last two, the store has no such session.
    place: Literal["current", "left", "unrecorded", "deleted", "unknown"]
    session: SessionFacts
    # Seconds since the session left it or, if no log names it, since it was last changed.
    idle: float
    runs_command: bool
    # The remote was given all that it holds, apart from ignored files.
    pushed: bool


def why_clone_stays(clone: CloneFacts, older_than: float) -> str:
    session, place = clone.session, clone.place
    if place == "deleted":
        return ""
    if place == "unknown":
        return "" if session.old else f"this store does not know session {session.id}"
    if clone.runs_command:
        return f"a command of session {session.id} still runs on this machine"
    if place == "unrecorded":
        grace = UNRECORDED_SECONDS if session.at_work else min(UNRECORDED_SECONDS, older_than)
        return "" if clone.idle >= grace else "it may be in the making, and goes after an hour"
    if place == "left":
        if clone.idle >= min(LEFT_SECONDS, older_than) or (clone.pushed and not session.at_work):
            return ""
        return f"session {session.id} has moved away, and what it left goes after a day"
    if session.at_work:
        return f"session {session.id} has an unfinished run"
    if session.spent:
        return ""
    if session.tree_at_work:
        return f"a later turn of session {session.id} may need it"
    if clone.pushed or session.old:
        return ""
    return f"session {session.id} has files there that never reached the remote"


class RefFacts(Value, frozen=True):
    session: SessionFacts
    # This store's session pushed it, and not one of the same name in another store.
    ours: bool
    # A log names it, or a lease that is still held may be about to.
    named: bool
    # It keeps the session's files as they are now.
    latest: bool
    # A branch on the remote has all of its work.
    on_branch: bool


def why_ref_stays(ref: RefFacts) -> str:
    session = ref.session
    if not ref.ours:
        return f"session {session.id} of this store is not known to have pushed it"
    if ref.named and session.tree_at_work:
        return f"session {session.id}, or another of its tree, has an unfinished run"
    if not ref.latest or ref.on_branch or session.spent or session.discarded or session.old:
        return ""
    return f"the work of session {session.id} is on no branch"


def cache_goes(idle: float, mirror_age: float, older_than: float) -> bool:
    """Whether a cache is to be removed. No clone depends on one, so only time counts."""
    return idle >= older_than or mirror_age >= MIRROR_SECONDS
