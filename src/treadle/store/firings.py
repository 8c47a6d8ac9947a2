"""The record of each firing. Its ending commits with its run's, in whichever process that is."""

from typing import Literal, cast

from msgspec.structs import astuple

from treadle.core.content import Value
from treadle.core.events import Ending
from treadle.store import findings, loops, spend
from treadle.store.database import Tx
from treadle.store.sessions import SessionRow
from treadle.util.backoff import nth_wait

# The kind of a session that a firing made.
KIND = "loop"
FAILURES_TO_ALERT = 3
FIRST_REST_SECONDS = 15 * 60
LONGEST_REST_SECONDS = 24 * 3600
# A firing that had no run is forgotten after this long.
KEPT_SECONDS = 30 * 24 * 3600
MAX_TEXT_CHARS = 2000
# No report can have an empty key.
ALERT_KEY = ""

Cause = Literal["schedule", "manual", "webhook", "files", "mcp", "listening"]
# "quiet" means that a condition did not hold.
Outcome = Literal[
    "queued", "checking", "running", "completed", "failed", "stopped", "quiet", "skipped"
]


class Firing(Value, frozen=True):
    # Random. It is also the key of the pre-check's job.
    id: str
    loop: str
    key: str
    cause: Cause
    at: float
    # The earlier scheduled times that this one stands in for.
    missed: int = 0
    # What came with the event, such as a webhook's body.
    data: str = ""
    outcome: Outcome = "queued"
    text: str = ""
    session: str | None = None
    ended: float | None = None
    # The runner that sees it to its run, and the home whose disk has its pre-check.
    holder: str | None = None
    home: str | None = None

    @property
    def budget(self) -> str:
        return spend.loop_prefix(self.loop) + self.id


_FIELDS = Firing.__struct_fields__


def select(tx: Tx, clauses: str, *parameters: object) -> list[Firing]:
    rows = tx.all(f"SELECT {', '.join(_FIELDS)} FROM firings {clauses}", *parameters)
    return [Firing(*row) for row in rows]


def get(tx: Tx, id: str) -> Firing | None:
    return next(iter(select(tx, "WHERE id = ?", id)), None)


def history(tx: Tx, loop: str, limit: int) -> list[Firing]:
    return select(tx, "WHERE loop = ? ORDER BY at DESC LIMIT ?", loop, limit)


def open_of(tx: Tx, loop: str) -> list[Firing]:
    return sorted(select(tx, "WHERE loop = ? AND ended IS NULL", loop), key=lambda each: each.at)


def unstarted(tx: Tx) -> list[Firing]:
    """Those that wait for their turn or for their pre-check, oldest first."""
    found = select(tx, "WHERE ended IS NULL AND outcome != 'running'")
    return sorted(found, key=lambda each: each.at)


def add(tx: Tx, firing: Firing) -> bool:
    """False when its key has been claimed."""
    tx.run(
        "DELETE FROM firings WHERE loop = ? AND at < ? AND session IS NULL AND ended IS NOT NULL",
        firing.loop,
        firing.at - KEPT_SECONDS,
    )
    tx.ring()
    marks = ", ".join("?" * len(_FIELDS))
    sql = f"INSERT INTO firings VALUES ({marks}) ON CONFLICT DO NOTHING"
    return tx.run(sql, *astuple(firing)) == 1


def update(tx: Tx, id: str, **columns: object) -> None:
    assignments = ", ".join(f"{column} = ?" for column in columns)
    tx.run(f"UPDATE firings SET {assignments} WHERE id = ?", *columns.values(), id)
    tx.ring()


def rest_after(failures: int) -> float:
    if failures < FAILURES_TO_ALERT:
        return 0.0
    return nth_wait(failures - FAILURES_TO_ALERT, FIRST_REST_SECONDS, LONGEST_REST_SECONDS)


def end(tx: Tx, id: str, outcome: Outcome, text: str, now: float) -> None:
    """The first ending stands, except that a failed run which is resumed may still complete."""
    firing = get(tx, id)
    if firing is None or (firing.ended and (firing.outcome, outcome) != ("failed", "completed")):
        return
    text = text[:MAX_TEXT_CHARS]
    mended = outcome == "completed" or (outcome == "quiet" and _only_a_check_failed(tx, firing))
    update(tx, id, outcome=outcome, text=text, ended=now, data="")
    for finding in findings.of_firing(tx, id):
        if finding.checked == "pending":
            findings.record_check(tx, finding.id, "open", "unverified", "the run ended first")
    if mended:
        loops.update(tx, firing.loop, failures=0, rests_until=0.0)
        if alert := findings.latest(tx, firing.loop, ALERT_KEY):
            findings.settle(tx, alert.id, "resolved", "")
    elif outcome == "failed":
        _count_failure(tx, firing, text, now)


def end_run(tx: Tx, ended: SessionRow) -> None:
    for firing in select(tx, "WHERE session = ? ORDER BY at DESC LIMIT 1", ended.id):
        # A later run in the same conversation has another budget, and is not the firing's.
        if ended.settings.budget == firing.budget:
            end(tx, firing.id, cast(Ending, ended.status), ended.text, ended.updated)


def _only_a_check_failed(tx: Tx, firing: Firing) -> bool:
    """A pre-check that works again says nothing about a run that failed."""
    row = loops.get(tx, firing.loop)
    if not (row and row.failures):
        return False
    clauses = "WHERE loop = ? AND outcome = 'failed' ORDER BY at DESC LIMIT 1"
    return all(each.session is None for each in select(tx, clauses, firing.loop))


def _count_failure(tx: Tx, firing: Firing, text: str, now: float) -> None:
    if (row := loops.get(tx, firing.loop)) is None:
        return
    failures = row.failures + 1
    rest = rest_after(failures)
    loops.update(tx, row.name, failures=failures, rests_until=now + rest if rest else 0.0)
    if failures == FAILURES_TO_ALERT:
        said = f"The loop {row.name} has failed {failures} times in a row, and backs off: {text}"
        where = (firing.id, firing.session, now, now)
        # The firing's id is its evidence, so the dismissal of one streak does not hide the next.
        about = (row.name, ALERT_KEY, said, f"firing {firing.id}", "")
        findings.file(tx, findings.Finding(findings.new_id(), "alert", *about, *where))
