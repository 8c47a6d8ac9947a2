"""How a firing gets on record, takes its turn and ends. Each function is one transaction."""

import os
from typing import cast

from msgspec.structs import replace

from treadle.core.errors import TreadleError
from treadle.core.events import Ending
from treadle.core.history import shortened
from treadle.loops import findings, schedule, tables
from treadle.loops.definition import Loop, decode_loop, schedule_of
from treadle.loops.tables import Cause, Firing, Outcome
from treadle.store.database import Tx
from treadle.store.findings import new_alert
from treadle.store.sessions import SessionRow
from treadle.util.backoff import nth_wait

MAX_DATA_CHARS = 32_000
MAX_TEXT_CHARS = 2000
MAX_QUEUED = 100
FAILURES_TO_ALERT = 3
FIRST_REST_SECONDS = 15 * 60
LONGEST_REST_SECONDS = 24 * 3600


def new_firing(loop: str, cause: Cause, key: str, now: float, data: str = "") -> Firing:
    data = shortened(data, MAX_DATA_CHARS).replace("\0", "\ufffd")
    return Firing(os.urandom(16).hex(), loop, f"{cause}:{key}", cause, now, data=data)


def enqueue(tx: Tx, loop: Loop, firing: Firing) -> Firing | None:
    """Records a firing as queued or as skipped. None means that it is on record already."""
    if reason := _obstacle(tx, loop, firing):
        firing = replace(firing, outcome="skipped", text=reason, ended=firing.at, data="")
    return firing if tables.add_firing(tx, firing) else None


def _obstacle(tx: Tx, loop: Loop, firing: Firing) -> str:
    if tables.find_loop(tx, loop.name).paused:
        return "the loop is paused"
    ahead = tables.open_firings(tx, loop.name)
    if ahead and not loop.queues:
        return "an earlier firing has not finished"
    # Two ticks of a clock say no more than one.
    capacity = 1 if firing.cause == "schedule" else MAX_QUEUED
    queued = sum(each.outcome == "queued" for each in ahead)
    return "the queue is full" if queued >= capacity else ""


def fire_due(tx: Tx, name: str, now: float) -> Firing | None:
    """Records the firing that a timed loop owes, if it owes one, and moves its due time on."""
    row = tables.get_loop(tx, name)
    if row is None or row.paused or row.due is None or max(row.due, row.rests_until) > now:
        return None
    firing = new_firing(name, "schedule", repr(row.due), now)
    try:
        loop = decode_loop(row)
        timed = schedule_of(loop)
        missed, due = schedule.catch_up(timed, row.due, now) if timed else (0, None)
    except TreadleError as error:
        tables.update_loop(tx, name, due=now + FIRST_REST_SECONDS)
        record_failure(tx, firing, str(error))
        return None
    tables.update_loop(tx, name, due=due)
    return enqueue(tx, loop, replace(firing, missed=missed))


def record_failure(tx: Tx, firing: Firing, reason: str) -> None:
    """Records as failed a firing that could not even be queued."""
    if tables.add_firing(tx, firing):
        end_firing(tx, firing.id, "failed", reason, firing.at)


def ready(tx: Tx, now: float) -> list[Firing]:
    """Returns each loop's next firing to start, unless a runner is at it."""
    names = dict.fromkeys(each.loop for each in tables.unstarted_firings(tx))
    return [firing for name in names if (firing := _next_of(tx, name, now))]


def _next_of(tx: Tx, name: str, now: float) -> Firing | None:
    row, waiting = tables.get_loop(tx, name), tables.open_firings(tx, name)
    if row is None or not waiting:
        return None
    if begun := next((each for each in waiting if each.outcome != "queued"), None):
        return begun if begun.outcome == "checking" and not tx.alive(begun.holder) else None
    return None if row.paused or row.rests_until > now else waiting[0]


def take_next(tx: Tx, name: str, holder: str, home: str, now: float) -> Firing | None:
    if (firing := _next_of(tx, name, now)) is None:
        return None
    tables.update_firing(tx, firing.id, outcome="checking", holder=holder, home=firing.home or home)
    return tables.get_firing(tx, firing.id)


def rest_after(failures: int) -> float:
    """Returns the seconds that a loop backs off for, after so many failures in a row."""
    if failures < FAILURES_TO_ALERT:
        return 0.0
    return nth_wait(failures - FAILURES_TO_ALERT, FIRST_REST_SECONDS, LONGEST_REST_SECONDS)


def end_firing(tx: Tx, id: str, outcome: Outcome, text: str, now: float) -> None:
    """Records a firing's outcome, and begins or ends its loop's back-off.

    The first ending stands, except that a failed run which is resumed may still complete.
    """
    firing = tables.get_firing(tx, id)
    if firing is None or (firing.ended and (firing.outcome, outcome) != ("failed", "completed")):
        return
    text = text[:MAX_TEXT_CHARS]
    mended = outcome == "completed" or (outcome == "quiet" and _only_a_check_failed(tx, firing))
    tables.update_firing(tx, id, outcome=outcome, text=text, ended=now, data="")
    for finding in findings.of_firing(tx, id):
        if finding.checked == "pending":
            findings.record_check(tx, finding.id, "open", "unverified", "the run ended first")
    if mended:
        tables.update_loop(tx, firing.loop, failures=0, rests_until=0.0)
        findings.resolve_alert(tx, firing.loop, findings.ALERT_KEY)
    elif outcome == "failed":
        _count_failure(tx, firing, text, now)


def end_run(tx: Tx, ended: SessionRow) -> None:
    """Ends the firing of a run that has ended, in the same commit, whichever process that is in."""
    for firing in tables.select_firings(tx, "WHERE session = ? ORDER BY at DESC LIMIT 1", ended.id):
        # A later run in the same conversation has another budget, and is not the firing's.
        if ended.settings.budget == firing.budget:
            end_firing(tx, firing.id, cast(Ending, ended.status), ended.text, ended.updated)


def _only_a_check_failed(tx: Tx, firing: Firing) -> bool:
    """Whether the loop's last failure had no run.

    A pre-check that works again says nothing about a run that failed.
    """
    row = tables.get_loop(tx, firing.loop)
    if not (row and row.failures):
        return False
    clauses = "WHERE loop = ? AND outcome = 'failed' ORDER BY at DESC LIMIT 1"
    return all(each.session is None for each in tables.select_firings(tx, clauses, firing.loop))


def _count_failure(tx: Tx, firing: Firing, text: str, now: float) -> None:
    if (row := tables.get_loop(tx, firing.loop)) is None:
        return
    failures = row.failures + 1
    rest = rest_after(failures)
    tables.update_loop(tx, row.name, failures=failures, rests_until=now + rest if rest else 0.0)
    if failures == FAILURES_TO_ALERT:
        said = f"The loop {row.name} has failed {failures} times in a row, and backs off: {text}"
        # The firing's id is its evidence, so the dismissal of one streak does not hide the next.
        alert = new_alert(row.name, findings.ALERT_KEY, said, f"firing {firing.id}")
        alert = replace(alert, firing=firing.id, session=firing.session, at=now, updated=now)
        findings.file(tx, alert)
