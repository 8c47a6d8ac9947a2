"""The morning report. It is made from the logs and the loops' records, with no model."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from treadle.core.content import Value
from treadle.core.text import counted, dollars, one_line
from treadle.daemon.discovery import address_of
from treadle.inbox.entries import Found, ReportEntry, make_entries
from treadle.inbox.items import InboxItem, open_items
from treadle.inbox.runs import Milestone, RunRecord, RunRecords
from treadle.loops import tables
from treadle.loops.queries import FiringSummary, summarize
from treadle.loops.schedule import iso
from treadle.runtime.runtime import Runtime
from treadle.store import findings, questions, sessions
from treadle.store.database import Tx
from treadle.store.sessions import SessionRow
from treadle.work.attempts import outcome_line
from treadle.worktrees.message import from_block, without_block

MAX_TEXT_CHARS = 300
MAX_REASON_CHARS = 2000
SECTIONS = ("delayed", "interrupted", "parked", "completed", "failed", "stopped", "recovered")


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
    # Runs that stand at a question or a limit, which is among `waiting`.
    parked: list[ReportEntry]
    stopped: list[ReportEntry]

    def sections(self) -> dict[str, list[str]]:
        """Returns plain lines under their headings, without the empty sections."""
        completed = reviews_first([each for each in self.completed if not each.undone])
        evaluations = [each for each in completed if each.is_evaluation]
        completed = [each for each in completed if not each.is_evaluation]
        failed = [each for each in self.failed if not each.undone]
        parts: dict[str, Sequence[object]] = {
            "Gave up": [each for each in failed if each.gave_up],
            "Waiting for you": [f"{i.heading}: {one_line(i.text)}" for i in self.waiting],
            "Parked": self.parked,
            "Waiting for a provider": self.delayed,
            "Interrupted": self.interrupted,
            "Failed": [each for each in failed if not each.gave_up],
            "Completed and checked": [each for each in completed if each.checks],
            "Completed, with no check": [each for each in completed if not each.checks],
            "Evaluations": evaluations,
            "Stopped": [each for each in self.stopped if not each.undone],
            "Undone": [it for it in (*self.failed, *self.stopped, *self.completed) if it.undone],
            "Recovered": list(map(str, self.recovered)),
            "Missed firings": [f"{f.loop}: {f.missed} before {iso(f.at)}" for f in self.missed],
            "Loops": self.loops,
        }
        return {
            heading: [line for item in items for line in _lines(item)]
            for heading, items in parts.items()
            if items
        }


def reviews_first(entries: list[ReportEntry]) -> list[ReportEntry]:
    """Puts the work that waits to be merged ahead of the rest, and what was undone last."""
    return sorted(entries, key=lambda each: (not each.awaits_review, each.undone))


def _lines(item: object) -> list[str]:
    details = item.details if isinstance(item, ReportEntry) else []
    return [str(item), *(f"  {line}" for line in details)]


async def report(runtime: Runtime, since: float) -> MorningReport:
    survey = await runtime.db.read(_survey, since)
    runs = await runtime.shared(RunRecords).of(survey.rows)
    found: list[tuple[str, Found]] = []
    for row in survey.rows:
        for run in runs[row.id]:
            found += [
                (each.section, _at_milestone(row, run, each))
                for each in run.milestones
                if each.at >= since
            ]
        if row.id in survey.held_up:
            section, why = survey.held_up[row.id]
            last = next(reversed(runs[row.id]), None)
            found.append((section, Found(row, last, row.updated, why)))
    found = [it for it in found if it[0] != "completed" or it[1].row.id not in survey.counted]
    entries: dict[str, list[ReportEntry]] = {name: [] for name in SECTIONS}
    made = await make_entries(runtime, [each for _, each in found])
    for (section, _), entry in zip(found, made, strict=True):
        entries[section].append(entry)
    for each in survey.fires:
        if each.outcome == "failed" and not each.session:
            text = one_line(each.text, MAX_TEXT_CHARS)
            entries["failed"].append(ReportEntry(each.at, None, each.loop, text))
    ordered = {name: sorted(entries[name], key=lambda entry: entry.at) for name in SECTIONS}
    missed = [each for each in survey.fires if each.missed]
    return MorningReport(since, survey.waiting, missed=missed, loops=survey.loops, **ordered)


async def daemon_notice(runtime: Runtime) -> str:
    """Says what stands still because no daemon is running. It is empty if nothing does."""
    if address_of(runtime.home):
        return ""

    def count(tx: Tx) -> dict[str, int]:
        rows = sessions.select(tx, "WHERE parent IS NULL AND detached = 1")
        runs = sum(row.status in ("interrupted", "queued") and not row.fleet for row in rows)
        return {"run": runs, "loop": len(tables.select_loops(tx, "WHERE paused = 0"))}

    counts = await runtime.db.read(count)
    idle = " and ".join(counted(number, what) for what, number in counts.items() if number)
    return idle and f"the daemon is not running, which holds up {idle}: treadle service start"


async def describe_ending(runtime: Runtime, session: str, seq: int) -> ReportEntry | None:
    """Gives the entry of the run that ended with that event, with its whole answer."""
    row = await runtime.db.read(sessions.get, session)
    for run in (await runtime.shared(RunRecords).of([row]))[session] if row else ():
        for each in run.milestones:
            if row and each.seq == seq:
                return (await make_entries(runtime, [Found(row, run, each.at, each.text, each)]))[0]
    return None


def _at_milestone(row: SessionRow, run: RunRecord, milestone: Milestone) -> Found:
    said = without_block(milestone.text) or from_block(milestone.text)
    if run.attempts and said.startswith(outcome := outcome_line(run.attempts)):
        # The rest is how each one failed, which has lines of its own.
        said = outcome
    text = one_line(said, MAX_REASON_CHARS if milestone.gave_up else MAX_TEXT_CHARS)
    return Found(row, run, milestone.at, text, milestone)


class _Survey(NamedTuple):
    """What the tables say, with no log read."""

    rows: list[SessionRow]
    # The section and the reason of each run that does not go on, by its session.
    held_up: dict[str, tuple[str, str]]
    # The sessions whose completed run only counts towards its loop.
    counted: set[str]
    fires: list[FiringSummary]
    waiting: list[InboxItem]
    loops: list[LoopTally]


def _survey(tx: Tx, since: float) -> _Survey:
    firings = tables.select_firings(tx, "WHERE at >= ? ORDER BY at", since)
    fires = [summarize(tx, each) for each in firings]
    clauses = (
        "WHERE parent IS NULL AND kind NOT IN (?, ?) AND (updated >= ? OR obstacle IS NOT NULL)"
    )
    rows, earlier = sessions.select(tx, clauses, *sessions.UNLISTED, since), _earlier_runs(fires)
    counted = {row.id for row in rows if row.id in earlier and row.run == 1}
    held_up = {row.id: why for row in rows if (why := _why_held_up(tx, row))}
    return _Survey(rows, held_up, counted, fires, open_items(tx), _tallies(tx, fires, since))


def _earlier_runs(fires: list[FiringSummary]) -> set[str | None]:
    """Returns each loop's completed runs but the latest. A night of them would bury all else."""
    done = [each for each in fires if each.outcome == "completed"]
    latest = {each.loop: each.session for each in done}
    return {each.session for each in done} - set(latest.values())


def _why_held_up(tx: Tx, row: SessionRow) -> tuple[str, str] | None:
    if row.held and (row.obstacle or "").startswith(sessions.OUTAGE_OBSTACLE):
        return "delayed", one_line(row.obstacle or "", MAX_TEXT_CHARS)
    if row.status in ("waiting", "limit") and (asked := questions.open_under(tx, row.id)):
        return "parked", one_line(asked[0].question.text, MAX_TEXT_CHARS)
    return ("interrupted", why) if (why := _stranded(row)) else None


def _stranded(row: SessionRow) -> str:
    """Says why a run does not go on, if the inbox does not show it."""
    if row.status == "interrupted":
        return "its runner is gone"
    if row.status not in ("waiting", "limit") or row.held:
        return ""
    if row.detached:
        return one_line(row.obstacle or "", MAX_TEXT_CHARS)
    return f"answered, and goes on only when you resume it: treadle resume {row.id}"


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
