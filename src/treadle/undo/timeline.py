"""A session's runs as undo sees them: which stand, which were taken back, and what each did."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.grant import Action
from treadle.core.keys import NOTES, Survives
from treadle.core.state import State, apply
from treadle.store import log, milestones, sessions
from treadle.store.database import Tx
from treadle.store.sessions import SessionRow
from treadle.undo import intervals
from treadle.undo.intervals import Interval, Point, Span, Watch

TAKEN_BACK = "The user took the session back to before this call had a result."

ONLY_ITS_ENDS = "the run was parked or cut off, and only its start and its end are recorded"


class Request(Struct, frozen=True):
    runs: int = 1
    redo: bool = False
    keep_edits: bool = False
    # The last event to keep. It takes the place of `runs`.
    to: int | None = None
    # Also takes back what may be somebody else's.
    yes: bool = False


class Undoing(Request, frozen=True):
    """The note of an undo, with the files that it changes, as they were before it and after."""

    # Quoted.
    paths: tuple[str, ...] = ()
    before: Point | None = None
    after: Point | None = None


class Recorded(NamedTuple):
    seq: int
    span: Span
    interval: Interval


class Effect(NamedTuple):
    seq: int
    call: str
    action: Action


class Run(Struct):
    """A run, together with those that carried it on after a provider's failure. Or a part of it."""

    number: int
    # The last event before it, and its own last turn or interval.
    start: int
    last: int
    began: float
    ended: float = math.inf
    prompt: str = ""
    # These two have its children's too.
    intervals: list[Recorded] = []
    effects: list[Effect] = []
    # It is only what came after `start`, in a run that began earlier.
    partial: bool = False
    # It was parked, or no runner held it for a while.
    had_a_gap: bool = False

    @property
    def title(self) -> str:
        part = f", after event {self.start}" if self.partial else ""
        return f"run {self.number}{part}: {self.prompt}"

    def split(self, seq: int) -> "tuple[Run, Run]":
        def part(later: bool) -> Run:
            return replace(
                self,
                intervals=[each for each in self.intervals if (each.seq > seq) == later],
                effects=[each for each in self.effects if (each.seq > seq) == later],
            )

        return replace(part(False), last=seq), replace(part(True), start=seq, partial=True)


class Undo(NamedTuple):
    # The event that it went back to, and its own `Rewound`.
    to: int
    seq: int
    taken: list[Run]
    standing: list[Run]
    # What it did to the workspace, if that was recorded.
    did: Recorded | None


class Timeline(Struct):
    standing: list[Run] = []
    # The undos that stand. Those after the latest run's start can be redone.
    undos: list[Undo] = []
    run_started: int = 0
    # The event at which it was forked or imported, or 0.
    forked: int = 0
    # Every undo and redo that changed a file.
    restorations: list[Recorded] = []
    span: Span | None = None
    watch: Watch | None = None
    # Where a worktree's branch was last seen, and the last event to find it moved by someone else.
    commit: str = ""
    moved_by_others: int = 0

    def divided(self, to: int) -> tuple[list[Run], list[Run]]:
        """What stands up to that event, and what stands after it."""
        kept = [run for run in self.standing if run.start < to]
        taken = self.standing[len(kept) :]
        if kept and kept[-1].last > to:
            kept[-1], rest = kept[-1].split(to)
            taken.insert(0, rest)
        return kept, taken


def read(tx: Tx, row: SessionRow) -> Timeline:
    line, count, did = Timeline(), 0, None
    theirs = _of_children(tx, row)
    for record in _records(tx, row.id):
        assert record.seq
        seq, run = record.seq, line.standing[-1] if line.standing else None
        match event := record.event:
            case ev.RunStarted(continues=True) if run:
                run.ended = math.inf
            case ev.RunStarted():
                count, line.run_started = count + 1, seq
                line.standing.append(Run(count, seq - 1, seq, record.at))
            case ev.Forked():
                # The runs so far, with their snapshots and notes, are the origin's.
                line = Timeline(forked=seq)
            case ev.Noted(topic=intervals.UNDOING) if event.value and line.span:
                note = msgspec.convert(event.value, Undoing)
                if note.before and note.after:
                    did = Recorded(seq, line.span, Interval(note.before, note.after, exact=True))
                    line.restorations.append(did)
                    if note.before.commit != line.commit:
                        line.moved_by_others = seq - 1
                    line.commit = note.after.commit
            case ev.Rewound(redo=True):
                line.standing, did = line.undos.pop().standing if line.undos else [], None
            case ev.Rewound():
                kept, taken = line.divided(event.to)
                line.undos.append(Undo(event.to, seq, taken, line.standing, did))
                line.standing, line.watch, did = kept, None, None
            case _ if run and record.at <= run.ended:
                while theirs and theirs[-1][0] <= record.at:
                    _add(run, theirs.pop()[1]._replace(seq=seq))
                _follow(line, run, record)
    return line


def _follow(line: Timeline, run: Run, record: ev.Record) -> None:
    assert record.seq
    match event := record.event:
        case ev.Message(source="user"):
            run.prompt, run.last = run.prompt or event.text, record.seq
        case ev.Reply() | ev.ToolResult():
            run.last = record.seq
        case ev.Intent():
            _add(run, Effect(record.seq, event.call, event.action))
        case ev.Noted(topic=intervals.SPAN) if event.value:
            span = intervals.span_in(event.value)
            line.span = span if span.before else line.span
            if not (span.has_intervals and span.before):
                _add_whole_run(run, span, record)
        case ev.Noted(topic=intervals.INTERVAL) if event.value and line.span:
            _add(run, Recorded(record.seq, line.span, msgspec.convert(event.value, Interval)))
        case ev.Noted(topic=intervals.WATCH) if event.value:
            last, line.watch = line.watch, msgspec.convert(event.value, Watch)
            point = line.watch.point
            ours = last and (last.effects or last.point.at == point.at)
            if point.commit != line.commit and not ours:
                line.moved_by_others = record.seq
            line.commit = point.commit
        case ev.Parked() | ev.Resumed():
            run.had_a_gap = True
        case ev.RunEnded():
            run.ended = record.at


def _add(run: Run, item: Recorded | Effect) -> None:
    run.last = item.seq
    if isinstance(item, Effect):
        run.effects.append(item)
    else:
        run.intervals.append(item)


def _add_whole_run(run: Run, span: Span, record: ev.Record) -> None:
    assert record.seq
    if run.intervals and run.intervals[-1].span.run == span.run:
        run.intervals.pop()
    interval = Interval(Point(run.began, span.before), Point(record.at, span.after))
    if run.had_a_gap:
        interval = replace(interval, doubt=ONLY_ITS_ENDS)
    _add(run, Recorded(record.seq, span, interval))


def _of_children(tx: Tx, row: SessionRow) -> list[tuple[float, Recorded | Effect]]:
    """What the logs of the children that share its folder hold, each with its time, latest first.

    A child keeps intervals of its own only while no runner holds it together with its parent.
    """
    found: list[tuple[float, Recorded | Effect]] = []
    for child in sessions.tree(tx, row.id):
        if child.id != row.id and child.settings.cwd == row.settings.cwd:
            for record in milestones.select(tx, child.id, ["intent"], []):
                assert isinstance(record.event, ev.Intent)
                found.append((record.at, Effect(0, "", record.event.action)))
            found += [(each.interval.after.at, each) for each in recorded_by(tx, child.id)[0]]
    return sorted(found, key=lambda item: -item[0])


def recorded_by(tx: Tx, session: str) -> tuple[list[Recorded], Watch | None]:
    """All of a session's own intervals, whether or not they stand, and its latest watch."""
    found, span, watch = list[Recorded](), None, None
    topics = (intervals.SPAN, intervals.INTERVAL, intervals.WATCH)
    for record in milestones.select(tx, session, ["forked"], topics):
        match record.event:
            case ev.Forked():
                found, span, watch = [], None, None
            case ev.Noted(intervals.SPAN, value) if value:
                span = intervals.span_in(value)
            case ev.Noted(intervals.INTERVAL, value) if value and span:
                found.append(Recorded(record.seq or 0, span, msgspec.convert(value, Interval)))
            case ev.Noted(intervals.WATCH, value):
                watch = value
    return found, msgspec.convert(watch, Watch | None)


def step_at(tx: Tx, session: str, seq: int) -> int:
    """That event or, in the middle of a call, the last one before it that ends a step."""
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
    """The calls of a reply that were still open then are answered as taken back."""
    state = State()
    for record in _records(tx, session):
        if record.seq and record.seq > seq:
            break
        apply(state, record)
    for id in [id for id, call in state.calls.items() if call.result is None]:
        apply(state, ev.Record(session, seq, state.at, ev.ToolResult(id, TAKEN_BACK, True)))
    return state


def rewinding(now: State, then: State, to: int, runs: int, redo: bool) -> list[ev.Event]:
    """The events that make the conversation as it was `then`, after event `to`."""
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
