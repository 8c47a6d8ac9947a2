"""What loops have found, and what became of it."""

import os
import time
from typing import Literal

from msgspec.structs import astuple, replace

from treadle.core.content import Value
from treadle.store.database import Tx

# "held" waits for the checker, which may make it "dropped". An alert is "resolved" by a good run.
State = Literal["held", "open", "claimed", "dismissed", "dropped", "resolved"]
Check = Literal["", "pending", "verified", "unverified"]


class Finding(Value, frozen=True):
    id: str
    kind: Literal["finding", "alert"]
    loop: str
    key: str
    text: str
    evidence: str
    cwd: str
    # These two are of its latest report.
    firing: str
    session: str | None
    at: float
    updated: float
    state: State = "open"
    checked: Check = ""
    # Why it was dismissed, what the checker said, or the session that claimed it.
    reason: str = ""


_FIELDS = Finding.__struct_fields__


def new_id() -> str:
    return f"f{os.urandom(4).hex()}"


def select(tx: Tx, clauses: str, *parameters: object) -> list[Finding]:
    rows = tx.all(f"SELECT {', '.join(_FIELDS)} FROM findings {clauses}", *parameters)
    return [Finding(*row) for row in rows]


def latest(tx: Tx, loop: str, key: str) -> Finding | None:
    clauses = "WHERE loop = ? AND key = ? ORDER BY at DESC LIMIT 1"
    return next(iter(select(tx, clauses, loop, key)), None)


def of_firing(tx: Tx, firing: str) -> list[Finding]:
    return select(tx, "WHERE firing = ? AND kind = 'finding' ORDER BY at", firing)


def fate(before: Finding | None, report: Finding) -> Literal["new", "update", "known"]:
    """What a report comes to, given the latest finding under its key."""
    if before is None or before.state == "resolved":
        return "new"
    if before.state in ("held", "open"):
        return "update"
    # A checker can be wrong, so other words get another hearing. A person's word stands.
    reworded = before.state == "dropped" and report.text != before.text
    return "new" if reworded or _has_news(before, report) else "known"


def _has_news(before: Finding, report: Finding) -> bool:
    return bool(report.evidence) and report.evidence.split() != before.evidence.split()


def file(tx: Tx, report: Finding) -> None:
    before = latest(tx, report.loop, report.key)
    outcome = fate(before, report)
    if outcome == "known":
        return
    if before and outcome == "update":
        if not _has_news(before, report):
            report = replace(report, evidence=before.evidence)
            if before.checked == "verified":
                report = replace(report, checked="verified", reason=before.reason)
        report = replace(report, id=before.id, at=before.at, state=before.state)
        tx.run("DELETE FROM findings WHERE id = ?", before.id)
    tx.run(f"INSERT INTO findings VALUES ({', '.join('?' * len(_FIELDS))})", *astuple(report))
    tx.ring()


def settle(tx: Tx, id: str, state: State, reason: str) -> bool:
    """False if somebody else was first."""
    tx.ring()
    sql = "UPDATE findings SET state = ?, reason = ?, updated = ? WHERE id = ? AND state = 'open'"
    return tx.run(sql, state, reason, time.time(), id) == 1


def record_check(tx: Tx, id: str, state: State, checked: Check, reason: str) -> None:
    tx.ring()
    tx.run(
        "UPDATE findings SET state = ?, checked = ?, reason = ? "
        "WHERE id = ? AND state IN ('held', 'open')",
        state,
        checked,
        reason,
        id,
    )


def claim_announcement(tx: Tx, item: str, home: str) -> bool:
    """Whether this home is the one to announce the item, and has yet to."""
    tx.run("INSERT INTO announcements VALUES (?, ?, 0) ON CONFLICT DO NOTHING", item, home)
    sql = "SELECT 1 FROM announcements WHERE item = ? AND home = ? AND sent = 0"
    return tx.one(sql, item, home) is not None


def mark_announced(tx: Tx, item: str) -> None:
    tx.run("UPDATE announcements SET sent = 1 WHERE item = ?", item)
    tx.ring()


def unannounced(tx: Tx, home: str) -> list[str]:
    """The ids of the open questions and findings that this home may have to announce.

    A question in a session that another runner holds is before somebody's eyes already.
    """
    untold = "id NOT IN (SELECT item FROM announcements WHERE sent = 1 OR home != ?)"
    asked = tx.all(
        "SELECT id, (SELECT holder FROM sessions WHERE sessions.id = questions.root "
        f"AND kind != 'loop') FROM questions WHERE {untold} ORDER BY at",
        home,
    )
    found = tx.all(f"SELECT id FROM findings WHERE state = 'open' AND {untold} ORDER BY at", home)
    return [*(id for id, holder in asked if not tx.alive(holder)), *(id for (id,) in found)]
