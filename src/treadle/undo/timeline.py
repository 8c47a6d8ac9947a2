"""Reads a session's runs as undo sees them: which are in effect or undone, and what each did."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.grant import Action
from treadle.core.keys import NOTES, Survives
from treadle.core.state import State, apply
from treadle.store import log, sessions
from treadle.store.database import Tx
from treadle.store.events import select_events
from treadle.store.sessions import SessionRow
from treadle.undo import intervals
from treadle.undo.intervals import Interval, Point, RecordedInterval, Span, WorkspaceWatch

TAKEN_BACK = "The user took the session back to before this call had a result."
ONLY_ITS_ENDS = "the run was parked or cut off, and only its start and its end are recorded"


class RunEffect(NamedTuple):
    seq: int
    call: str
    action: Action


class HeadMove(NamedTuple):
    """A run moved its worktree's HEAD. The values are those of `Point.head`."""

    seq: int
    before: str
    after: str


class RecordedRun(Struct):
    """A run, together with those that carried it on after a provider's failure. Or a part of it."""

    number: int
    # The last event before it, and its own last turn or interval.
    start: int
    last: int
    began: float
    ended: float = math.inf
    prompt: str = ""
    # These two have its children's too.
    intervals: list[RecordedInterval] = []
    effects: list[RunEffect] = []
    head_moves: list[HeadMove] = []
    # It is only what came after `start`, in a run that began earlier.
    partial: bool = False
    # It was parked, or no runner held it for a while.
    had_a_gap: bool = False

    @property
    def title(self) -> str:
        part = f", after event {self.start}" if self.partial else ""
        return f"run {self.number}{part}: {self.prompt}"

    def split(self, seq: int) -> "tuple[RecordedRun, RecordedRun]":
        def part(later: bool) -> RecordedRun:
            return replace(
                self,
                intervals=[each for each in self.intervals if (each.seq > seq) == later],
                effects=[each for each in self.effects if (each.seq > seq) == later],
                head_moves=[each for each in self.head_moves if (each.seq > seq) == later],
            )

        return replace(part(False), last=seq), replace(part(True), start=seq, partial=True)


class PastUndo(NamedTuple):
    # The event that it went back to, and its own `Rewound`.
    to: int
    seq: int
    taken: list[RecordedRun]
    in_effect: list[RecordedRun]
    # What it did to the workspace, if that was recorded.
    did: RecordedInterval | None


class Timeline(Struct):
    in_effect: list[RecordedRun] = []
    # The undos in effect. Those after the latest run's start can be redone.
    undos: list[PastUndo] = []
    run_started: int = 0
    # The event at which it was forked or imported, or 0.
    forked: int = 0
    # Every undo and redo that changed a file.
    restorations: list[RecordedInterval] = []
    span: Span | None = None
    watch: WorkspaceWatch | None = None
    # The point of every watch, oldest first.
    points: list[Point] = []
    # Where a worktree's branch was last seen, and the last event to find it moved by someone else.
    commit: str = ""
    moved_by_others: int = 0

    def split(self, to: int) -> tuple[list[RecordedRun], list[RecordedRun]]:
        """Returns the runs in effect up to that event, and those after it."""
        kept = [run for run in self.in_effect if run.start < to]
        taken = self.in_effect[len(kept) :]
        if kept and kept[-1].last > to:
            kept[-1], rest = kept[-1].split(to)
            taken.insert(0, rest)
        return kept, taken


def read(tx: Tx, row: SessionRow) -> Timeline:
    line, count, did = Timeline(), 0, None
    theirs = _of_children(tx, row)
    for record in _records(tx, row.id):
        assert record.seq
        seq, run = record.seq, line.in_effect[-1] if line.in_effect else None
        match event := intervals.decode(record.event):
            case ev.RunStarted(continues=True) if run:
                run.ended = math.inf
            case ev.RunStarted():
                count, line.run_started = count + 1, seq
                line.in_effect.append(RecordedRun(count, seq - 1, seq, record.at))
            case ev.Forked():
                # The runs so far, with their snapshots and notes, are the origin's.
                line = Timeline(forked=seq)
            case intervals.UndoRecord(before=Point() as before, after=Point() as after) if (
                line.span
            ):
                did = RecordedInterval(seq, line.span, Interval(before, after, exact=True))
                line.restorations.append(did)
                if before.commit != line.commit:
                    line.moved_by_others = seq - 1
                line.commit = after.commit
            case ev.Rewound(redo=True):
                line.in_effect, did = line.undos.pop().in_effect if line.undos else [], None
            case ev.Rewound():
                kept, taken = line.split(event.to)
                line.undos.append(PastUndo(event.to, seq, taken, line.in_effect, did))
                line.in_effect, line.watch, did = kept, None, None
            case _ if run and record.at <= run.ended:
                while theirs and theirs[-1][0] <= record.at:
                    _add(run, theirs.pop()[1]._replace(seq=seq))
                _apply_to_run(line, run, record, event)
    return line


def _apply_to_run(line: Timeline, run: RecordedRun, record: ev.Record, event: object) -> None:
    assert record.seq
    match event:
        case ev.Message(source="user"):
            run.prompt, run.last = run.prompt or event.shown, record.seq
        case ev.Reply() | ev.ToolResult():
            run.last = record.seq
        case ev.Intent():
            _add(run, RunEffect(record.seq, event.call, event.action))
        case Span():
            line.span = event if event.before else line.span
            if not (event.has_intervals and event.before):
                _add_whole_run(run, event, record)
        case Interval() if line.span:
            _add(run, RecordedInterval(record.seq, line.span, event))
        case WorkspaceWatch(point):
            last, line.watch = line.watch, event
            ours = last and (last.effects or last.point.at == point.at)
            if point.commit != line.commit and not ours:
                line.moved_by_others = record.seq
            line.commit = point.commit
            line.points.append(point)
            if last and ours and point.head != last.point.head:
                run.head_moves.append(HeadMove(record.seq, last.point.head, point.head))
        case ev.Parked() | ev.Resumed():
            run.had_a_gap = True
        case ev.RunEnded():
            run.ended = record.at


def _add(run: RecordedRun, item: RecordedInterval | RunEffect) -> None:
    run.last = item.seq
    if isinstance(item, RunEffect):
        run.effects.append(item)
    else:
        run.intervals.append(item)


def _add_whole_run(run: RecordedRun, span: Span, record: ev.Record) -> None:
    assert record.seq
    if run.intervals and run.intervals[-1].span.run == span.run:
        run.intervals.pop()
    doubt = ONLY_ITS_ENDS if run.had_a_gap else ""
    interval = Interval(Point(run.began, span.before), Point(record.at, span.after), doubt=doubt)
    _add(run, RecordedInterval(record.seq, span, interval))


def _of_children(tx: Tx, row: SessionRow) -> list[tuple[float, RecordedInterval | RunEffect]]:
    """Returns the effects and intervals of children in its folder, with their times, latest first.

    A child keeps intervals of its own only while no runner holds it together with its parent.
    """
    found: list[tuple[float, RecordedInterval | RunEffect]] = []
    for child in sessions.tree(tx, row.id):
        if child.id != row.id and child.settings.cwd == row.settings.cwd:
            for record in select_events(tx, child.id, ["intent"], []):
                assert isinstance(record.event, ev.Intent)
                found.append((record.at, RunEffect(0, "", record.event.action)))
            recorded = intervals.read_recording(tx, child.id).intervals
            found += [(each.interval.after.at, each) for each in recorded]
    return sorted(found, key=lambda item: -item[0])


def step_at(tx: Tx, session: str, seq: int) -> int:
    """Returns that event or, in the middle of a call, the last one before it between calls."""
    state, found = State(), 0
    for record in _records(tx, session):
        if not record.seq or record.seq > seq:
            break
        apply(state, record)
        answered = isinstance(record.event, ev.ToolResult) and record.event.call in state.calls
        if answered or not state.calls:
            found = record.seq
    return found


def state_at(tx: Tx, session: str, seq: int) -> State:
    """Returns the state after that event, with the calls then open answered as taken back."""
    state = State()
    for record in _records(tx, session):
        if record.seq and record.seq > seq:
            break
        apply(state, record)
    for id in [id for id, call in state.calls.items() if call.result is None]:
        apply(state, ev.Record(session, seq, state.at, ev.ToolResult(id, TAKEN_BACK, True)))
    return state


def rewind_events(now: State, then: State, to: int, runs: int, redo: bool) -> list[ev.Event]:
    """Returns the events that make the conversation as it was `then`, after event `to`."""
    pairs = enumerate(zip(now.history, then.history, strict=False))
    kept = next((at for at, (a, b) in pairs if a != b), min(len(now.history), len(then.history)))
    turns = tuple(then.history[kept:])
    rewound = ev.Rewound(
        to, runs, redo, kept, turns, then.seen, then.changed, then.billed, then.compacted
    )
    rewound = replace(rewound, context=then.context, sections=then.sections)
    topics = (note.name for note in NOTES.values() if Survives.UNDO not in note.survives)
    stale = [topic for topic in topics if now.notes.get(topic) != then.notes.get(topic)]
    return [rewound, *(ev.Noted(topic, then.notes.get(topic)) for topic in stale)]


def _records(tx: Tx, session: str) -> Iterator[ev.Record]:
    after = 0
    while page := log.read(tx, session, after):
        yield from page
        after += len(page)
