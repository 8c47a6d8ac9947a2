"""The morning report. It is made from the logs and the loops' records, with no model."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from treadle.core import events as ev
from treadle.core.content import Value
from treadle.core.text import dollars, one_line
from treadle.goals.terms import PASSED, Proof
from treadle.inbox.items import InboxItem, open_items
from treadle.loops import tables
from treadle.loops.queries import FiringSummary, summarize
from treadle.loops.schedule import iso
from treadle.runtime.offered_tools import GAVE_UP
from treadle.runtime.outages import WAITING
from treadle.runtime.runtime import Runtime
from treadle.store import findings, questions, sessions
from treadle.store.database import Tx
from treadle.store.events import select_events
from treadle.store.sessions import SessionRow

MAX_TEXT_CHARS = 300
MAX_REASON_CHARS = 2000

# The events that a report is made from.
_TYPES = ("run_started", "run_ended", "parked", "resumed")
_TOPICS = (PASSED.name, GAVE_UP.name)


class ReportEntry(Value, frozen=True):
    at: float
    # None for a firing that had no run.
    session: str | None
    title: str
    text: str = ""
    # What a completed run passed. With none, it is only the model's word.
    checks: tuple[str, ...] = ()
    # The model ended the run as failed, and `text` is its reason.
    gave_up: bool = False

    def __str__(self) -> str:
        if self.gave_up:
            return " · ".join(filter(None, [self.text, self.session, self.title]))
        passed = f"passed {'; '.join(self.checks)}" if self.checks else ""
        return " · ".join(filter(None, [self.session, self.title, passed, self.text]))


class LoopTally(Value, frozen=True):
    name: str
    # How many firings came to each outcome.
    outcomes: dict[str, int]
    missed: int
    # None if a run used a model with no known price.
    cost_usd: float | None
    found: int
    claimed: int
    dismissed: int

    def __str__(self) -> str:
        outcomes = ", ".join(f"{count} {outcome}" for outcome, count in self.outcomes.items())
        settled = f"{self.found} found, {self.claimed} claimed, {self.dismissed} dismissed"
        return " · ".join(filter(None, [self.name, outcomes, dollars(self.cost_usd), settled]))


class MorningReport(Value, frozen=True):
    since: float
    # All that is open, however old.
    waiting: list[InboxItem]
    # Runs that no runner is driving, and that no open question accounts for.
    interrupted: list[ReportEntry]
    completed: list[ReportEntry]
    failed: list[ReportEntry]
    # Runs that went on after their runner was lost or their provider failed.
    recovered: list[ReportEntry]
    missed: list[FiringSummary]
    loops: list[LoopTally]
    # Runs that wait for their provider, and go on by themselves.
    delayed: list[ReportEntry]

    def sections(self) -> dict[str, list[str]]:
        """Returns plain lines under their headings, without the empty sections."""
        parts: dict[str, Sequence[object]] = {
            "Gave up": [each for each in self.failed if each.gave_up],
            "Waiting for you": [f"{i.heading}: {one_line(i.text)}" for i in self.waiting],
            "Waiting for a provider": self.delayed,
            "Interrupted": self.interrupted,
            "Failed": [each for each in self.failed if not each.gave_up],
            "Completed and checked": [each for each in self.completed if each.checks],
            "Completed, with no check": [each for each in self.completed if not each.checks],
            "Recovered": self.recovered,
            "Missed firings": [f"{f.loop}: {f.missed} before {iso(f.at)}" for f in self.missed],
            "Loops": self.loops,
        }
        return {heading: list(map(str, lines)) for heading, lines in parts.items() if lines}


async def report(runtime: Runtime, since: float) -> MorningReport:
    return await runtime.db.read(_report, since)


def _report(tx: Tx, since: float) -> MorningReport:
    entries: defaultdict[str, list[ReportEntry]] = defaultdict(list)
    firings = tables.select_firings(tx, "WHERE at >= ? ORDER BY at", since)
    fires = [summarize(tx, each) for each in firings]
    earlier = _earlier_runs(fires)
    clauses = (
        "WHERE parent IS NULL AND kind NOT IN (?, ?) AND (updated >= ? OR obstacle IS NOT NULL)"
    )
    for row in sessions.select(tx, clauses, *sessions.UNLISTED, since):
        # What a fork copied from its origin happened before the fork was made.
        for section, entry in _entries(row, select_events(tx, row.id, _TYPES, _TOPICS)):
            only_counted = section == "completed" and row.id in earlier and row.run == 1
            if entry.at >= max(since, row.created) and not only_counted:
                entries[section].append(entry)
        if row.held and (row.obstacle or "").startswith(WAITING):
            why = one_line(row.obstacle or "", MAX_TEXT_CHARS)
            entries["delayed"].append(ReportEntry(row.updated, row.id, row.title, why))
        elif why := _stranded(tx, row):
            entries["interrupted"].append(ReportEntry(row.updated, row.id, row.title, why))
    for each in fires:
        if each.outcome == "failed" and not each.session:
            text = one_line(each.text, MAX_TEXT_CHARS)
            entries["failed"].append(ReportEntry(each.at, None, each.loop, text))
    sections = ("delayed", "interrupted", "completed", "failed", "recovered")
    ordered = {name: sorted(entries[name], key=lambda entry: entry.at) for name in sections}
    missed = [each for each in fires if each.missed]
    tallies = _tallies(tx, fires, since)
    return MorningReport(since, open_items(tx), missed=missed, loops=tallies, **ordered)


def _earlier_runs(fires: list[FiringSummary]) -> set[str | None]:
    """Returns each loop's completed runs but the latest. A night of them would bury all else."""
    done = [each for each in fires if each.outcome == "completed"]
    latest = {each.loop: each.session for each in done}
    return {each.session for each in done} - set(latest.values())


def _stranded(tx: Tx, row: SessionRow) -> str:
    """Says why a run does not go on, if the inbox does not show it."""
    if row.status == "interrupted":
        return f"its runner is gone: treadle resume {row.id}"
    if row.status not in ("waiting", "limit") or row.held or questions.open_under(tx, row.id):
        return ""
    if row.detached:
        return one_line(row.obstacle or "", MAX_TEXT_CHARS)
    return f"answered, and goes on only when you resume it: treadle resume {row.id}"


def _entries(row: SessionRow, records: list[ev.Record]) -> list[tuple[str, ReportEntry]]:
    found: list[tuple[str, ReportEntry]] = []
    parked, gave_up, checks = False, False, tuple[str, ...]()

    def add(section: str, text: str, passed: tuple[str, ...] = ()) -> None:
        entry = ReportEntry(record.at, row.id, row.title, one_line(text, MAX_TEXT_CHARS), passed)
        found.append((section, entry))

    for record in records:
        match record.event:
            case ev.RunStarted(continues=continues):
                parked, gave_up, checks = False, False, ()
                if continues:
                    add("recovered", "went on after a failure")
            case ev.Parked():
                parked = True
            case ev.Resumed():
                if not parked:
                    add("recovered", "went on after its runner was lost")
                parked = False
            case ev.Noted(GAVE_UP.name):
                gave_up = True
            case ev.Noted(PASSED.name, value):
                checks = _checks(proof) if (proof := PASSED.decode(value)) else ()
            case ev.RunEnded("completed", text):
                add("completed", text, checks)
            case ev.RunEnded("failed", text) if gave_up:
                reason = one_line(text, MAX_REASON_CHARS)
                entry = ReportEntry(record.at, row.id, row.title, reason, gave_up=True)
                found.append(("failed", entry))
            case ev.RunEnded("failed", text):
                add("failed", text)
    return found


def _checks(proof: Proof) -> tuple[str, ...]:
    judged = [f"a judge: {proof.goal}"] if proof.goal else []
    return (*proof.until, *judged, *(f"unchanged: {glob}" for glob in proof.protect))


def _tallies(tx: Tx, fires: list[FiringSummary], since: float) -> list[LoopTally]:
    by_loop: defaultdict[str, list[FiringSummary]] = defaultdict(list)
    for each in fires:
        by_loop[each.loop].append(each)
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    clauses = "WHERE kind = 'finding' AND state NOT IN ('held', 'dropped') AND updated >= ?"
    for finding in findings.select(tx, clauses, since):
        counts[finding.loop].update({finding.state: 1, "found": int(finding.at >= since)})
    tallies = []
    for name in sorted(by_loop.keys() | counts.keys()):
        own, count = by_loop[name], counts[name]
        costs = [each.cost_usd for each in own]
        cost = None if None in costs else sum(filter(None, costs), 0.0)
        outcomes = dict(Counter(each.outcome for each in own))
        settled = (count["found"], count["claimed"], count["dismissed"])
        tallies.append(LoopTally(name, outcomes, sum(each.missed for each in own), cost, *settled))
    return tallies
