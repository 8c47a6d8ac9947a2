"""What becomes of a loop's findings: which are duplicates, and how each is checked and settled."""

import time
from typing import Literal

from msgspec.structs import replace

from treadle.store.database import Tx
from treadle.store.findings import Check, Finding, State, insert, latest, select

# The key of the alert about repeated failures. No report can have an empty key.
ALERT_KEY = ""


def of_firing(tx: Tx, firing: str) -> list[Finding]:
    return select(tx, "WHERE firing = ? AND kind = 'finding' ORDER BY at", firing)


def fate(before: Finding | None, report: Finding) -> Literal["new", "update", "known"]:
    """Says what a report comes to, given the latest finding under its key."""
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
    """Stores a report as a new finding or as an update, unless it is known."""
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
    insert(tx, report)


def settle(tx: Tx, id: str, state: State, reason: str) -> bool:
    """Closes an open finding. Returns False if somebody else was first."""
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


def resolve_alert(tx: Tx, loop: str, key: str) -> None:
    if alert := latest(tx, loop, key):
        settle(tx, alert.id, "resolved", "")
