"""What a session's log says of each of its runs, for the report."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct

from treadle.attempts import ATTEMPT_RESULTS, Attempts
from treadle.clones import has_own_workspace
from treadle.core import events as ev
from treadle.core.errors import UsageError
from treadle.goals.terms import PASSED, Proof
from treadle.runtime.offered_tools import GAVE_UP
from treadle.runtime.outages import WAIT
from treadle.runtime.runtime import Runtime
from treadle.runtime.turns import RETRIED
from treadle.store import sessions
from treadle.store.database import Tx
from treadle.store.events import in_effect, select_events
from treadle.store.sessions import SessionRow
from treadle.undo.intervals import Interval, Span, read_recording
from treadle.work import SIZE, ChangeSize
from treadle.work.sizes import sizes_of_runs

# The log of a run that is at work has little for the report, and is read no more often than this.
BUSY_SECONDS = 60

_TYPES = ("run_started", "run_ended", "parked", "resumed", "rewound", "forked")
_TOPICS = (PASSED.name, GAVE_UP.name, SIZE.name, ATTEMPT_RESULTS.name)
# These count for a run also in its children.
_TROUBLE_TYPES, _TROUBLE_TOPICS = ("compacted",), (RETRIED.name, WAIT.name)

Section = ev.Ending | Literal["recovered"]


class Milestone(NamedTuple):
    """A run's ending, or a time that it went on after a fault."""

    section: Section
    seq: int
    at: float
    text: str
    checks: tuple[str, ...] = ()
    gave_up: bool = False
    undone: bool = False


class RunRecord(Struct):
    """A run, together with those that carried it on after a provider's failure."""

    budget: str
    began: float
    first_seq: int
    milestones: list[Milestone] = []
    retries: int = 0
    compactions: int = 0
    superseded: bool = False
    # None until it is measured, and if it cannot be.
    size: ChangeSize | None = None
    attempts: Attempts | None = None
    # What is still to be measured.
    span: Span | None = None
    intervals: list[Interval] = []


class RunRecords:
    """Keeps what has been read of each session until its log grows. The page asks often."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._known: dict[str, tuple[tuple[float, ...], list[RunRecord]]] = {}

    async def of(self, rows: Sequence[SessionRow]) -> dict[str, list[RunRecord]]:
        known, runtime = self._known, self._runtime
        new = [row for row in rows if row.id not in known or known[row.id][0] != _version(row)]
        read = await runtime.db.read(lambda tx: [_read(tx, row) for row in new]) if new else []
        if unmeasured := [run for runs in read for run in runs if run.span]:
            await asyncio.to_thread(_measure, runtime.home, unmeasured)
        known |= {row.id: (_version(row), runs) for row, runs in zip(new, read, strict=True)}
        return {row.id: known[row.id][1] for row in rows}


def _version(row: SessionRow) -> tuple[float, ...]:
    if row.status == "running" and not row.obstacle:
        return row.created, row.run_seq, row.updated // BUSY_SECONDS
    return row.created, row.seq


def _read(tx: Tx, row: SessionRow) -> list[RunRecord]:
    records = select_events(tx, row.id, _TYPES + _TROUBLE_TYPES, _TOPICS + _TROUBLE_TOPICS)
    runs = _fold(records)
    for child in sessions.tree(tx, row.id):
        if child.parent:
            records += select_events(tx, child.id, _TROUBLE_TYPES, _TROUBLE_TOPICS)
    _count_trouble(runs, records)
    if any(run.size is None for run in runs):
        _find_intervals(tx, row, runs)
    return runs


def _fold(records: list[ev.Record]) -> list[RunRecord]:
    runs: list[RunRecord] = []
    standing = {record.seq for record in in_effect(records)}
    parked, gave_up, checks = False, False, tuple[str, ...]()
    # Where a worker last took the run. None off the fleet, and 0 while it is still queued.
    taken: int | None = None

    def add(section: Section, text: str) -> None:
        passed = checks if section == "completed" else ()
        facts = (passed, gave_up and section == "failed", record.seq not in standing)
        runs[-1].milestones.append(Milestone(section, record.seq or 0, record.at, text, *facts))

    for record in records:
        match record.event:
            case ev.RunStarted(settings, continues=continues):
                parked, gave_up, checks = False, False, ()
                taken = 0 if has_own_workspace(settings) else None
                if not (continues and runs):
                    for earlier in runs[-1:]:
                        earlier.superseded = True
                    runs.append(RunRecord(settings.budget, record.at, record.seq or 0))
                if continues:
                    runs[-1].size = None
                    add("recovered", "went on after a failure")
            case ev.Forked():
                # What a fork copied happened to its origin.
                runs = []
            case _ if not runs:
                pass
            case ev.Parked():
                parked = True
            case ev.Resumed():
                # A worker that clones resumes the run twice, with only the move in between.
                seq = record.seq or 0
                is_arrival = taken is not None and (not taken or seq <= taken + 2)
                taken = None if taken is None else seq
                if not (parked or is_arrival):
                    add("recovered", "went on after its runner was lost")
                parked = False
            case ev.Noted(GAVE_UP.name):
                gave_up = True
            case ev.Noted(PASSED.name, value):
                checks = _checks(proof) if (proof := PASSED.decode(value)) else ()
            case ev.Noted(SIZE.name, value):
                runs[-1].size = SIZE.decode(value)
            case ev.Noted(ATTEMPT_RESULTS.name, value):
                runs[-1].attempts = ATTEMPT_RESULTS.decode(value)
            case ev.RunEnded(status, text):
                add(status, text)
    return runs


def _checks(proof: Proof) -> tuple[str, ...]:
    judged = [f"a judge: {proof.goal}"] if proof.goal else []
    return (*proof.until, *judged, *(f"unchanged: {glob}" for glob in proof.protect))


def _count_trouble(runs: list[RunRecord], records: list[ev.Record]) -> None:
    waits = set()
    for record in records:
        if not (run := next((run for run in reversed(runs) if run.began <= record.at), None)):
            continue
        match record.event:
            case ev.Compacted():
                run.compactions += 1
            case ev.Noted(RETRIED.name, value):
                run.retries += RETRIED.decode(value) or 0
            case ev.Noted(WAIT.name, value) if (wait := WAIT.decode(value)) and wait.delay:
                # One wait is noted again when a model takes over from its fallback.
                attempt = record.session, wait.replies, wait.attempts
                run.retries += attempt not in waits
                waits.add(attempt)


def _find_intervals(tx: Tx, row: SessionRow, runs: list[RunRecord]) -> None:
    """Gives each run whose size was not noted its intervals, or a size of nothing."""
    recording = read_recording(tx, row.id)
    ends = [*(run.first_seq for run in runs[1:]), row.seq]
    # An older log has only the two ends of a run.
    is_told = all(span.has_intervals for span in recording.points)
    for run, end in zip(runs, ends, strict=True):
        own = [each for each in recording.intervals if run.first_seq < each.seq <= end]
        if run.size is None and own:
            run.span, run.intervals = own[-1].span, [each.interval for each in own]
        elif run.size is None and is_told:
            run.size = ChangeSize()


def _measure(home: Path, runs: list[RunRecord]) -> None:
    """Measures the runs of one folder together. Those whose snapshots are gone have no size."""
    by_folder = defaultdict[Span, list[RunRecord]](list)
    for run in runs:
        assert run.span
        by_folder[Span(0, run.span.top, run.span.folder, identity=run.span.identity)].append(run)
    for span, together in by_folder.items():
        if not _measure_together(home, span, together) and len(together) > 1:
            for run in together:
                _measure_together(home, span, [run])
    for run in runs:
        run.span, run.intervals = None, []


def _measure_together(home: Path, span: Span, runs: list[RunRecord]) -> bool:
    with suppress(UsageError, OSError, LookupError):
        sizes = sizes_of_runs(span.store(home).git, [run.intervals for run in runs])
        for run, size in zip(runs, sizes, strict=True):
            run.size = size
        return True
    return False
