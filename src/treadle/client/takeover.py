"""Taking over a run that nobody holds, for whoever has the session in front of them."""

from treadle.core.next_action import PAUSED
from treadle.daemon.discovery import address_of
from treadle.runtime.driver import Driver
from treadle.runtime.runtime import Runtime
from treadle.sessions.caller import CallerResources
from treadle.sessions.resume import resume_if_unheld
from treadle.store import mailbox, questions, sessions
from treadle.store.database import Tx
from treadle.store.sessions import SessionRow
from treadle.teams import tables


def is_left_to_daemon(runtime: Runtime, row: SessionRow) -> bool:
    """Says whether a daemon will carry the run on. It may hold secrets that this process lacks."""
    return row.detached and not (row.fleet or row.obstacle) and bool(address_of(runtime.home))


async def take_over(runtime: Runtime, row: SessionRow, caller: CallerResources) -> Driver | None:
    """Drives an unfinished run in this process, unless somebody else will or nobody should.

    Looking at a run neither ends its pause, nor jumps its queue, nor takes it from the fleet.
    """
    if row.finished or row.held or row.parent or row.fleet or row.status == "queued":
        return None
    asked = await runtime.db.read(questions.open_under, row.id)
    if is_left_to_daemon(runtime, row) or any(each.question.limit == PAUSED for each in asked):
        return None
    return await resume_if_unheld(runtime, row, caller)


def give_to_daemon(tx: Tx, session: str) -> bool:
    """Makes a session with mail and no runner the daemon's, for a user who cannot resume it."""
    row = sessions.by_id_or_name(tx, session)
    if not row or row.held or row.detached:
        return False
    if tables.awaits_turn(tx, row):
        if mailbox.awaiting_answer_delivery(tx, row.id):
            tables.requeue(tx, row)
        return False
    has_mail = mailbox.pending_ids(tx, row.id) or mailbox.awaiting_answer_delivery(tx, row.id)
    if has_mail:
        sessions.set_detached(tx, row.id)
    return bool(has_mail)
