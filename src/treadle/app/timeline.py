"""A session's runs as undo sees them: which stand, which were taken back, and what each did."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.errors import UsageError
from treadle.core.grant import Action
from treadle.core.state import State, apply
from treadle.runtime import snapshots
from treadle.runtime.snapshots import Span
from treadle.store import log, sessions
from treadle.store.database import Tx
from treadle.store.sessions import SessionRow

# Noted before an undo touches a file, and forgotten in the commit that rewinds the conversation.
UNDOING = "undoing"
# The notes that mirror what the model was told. Others, such as a kernel's, describe the world.
REWOUND_TOPICS = ("todo", "input")


class Run(Struct):
    """A run, together with those that carried it on after a provider's failure."""

    number: int
    # The last event before it.
    start: int
    began: float
    ended: float = float("inf")
    prompt: str = ""
    spans: dict[int, Span] = {}
    # Its children's too.
    effects: list[Action] = []


class Timeline(Struct):
    standing: list[Run] = []
    # For each undo that can be redone, the last event before it and the runs that it took back.
    undone: list[tuple[int, list[Run]]] = []


def read(tx: Tx, row: SessionRow) -> Timeline:
    line, runs = Timeline(), list[Run]()
    for record in _records(tx, row.id):
        assert record.seq
        match event := record.event:
            case ev.RunStarted(continues=True) if runs:
                runs[-1].ended = float("inf")
            case ev.RunStarted():
                runs.append(Run(len(runs) + 1, record.seq - 1, record.at))
                line.standing.append(runs[-1])
                line.undone.clear()
            case ev.Message(source="user"):
                runs[-1].prompt = runs[-1].prompt or event.text
            case ev.Intent():
                runs[-1].effects.append(event.action)
            case ev.Noted(topic=snapshots.TOPIC) if event.value:
                span = snapshots.span_in(event.value)
                runs[-1].spans[span.run] = span
            case ev.RunEnded():
                runs[-1].ended = record.at
            case ev.Forked():
                # The runs so far, with their snapshots and notes, are the origin's.
                line = Timeline()
            case ev.Rewound(redo=True) if line.undone:
                line.standing += line.undone.pop()[1]
            case ev.Rewound():
                line.undone.append((record.seq - 1, line.standing[-event.runs :]))
                del line.standing[-event.runs :]
    for child in sessions.tree(tx, row.id):
        if child.id != row.id and child.settings.cwd == row.settings.cwd:
            _add_effects(tx, child.id, runs)
    return line


def _add_effects(tx: Tx, child: str, runs: list[Run]) -> None:
    for record in _records(tx, child):
        if isinstance(record.event, ev.Intent):
            for run in runs:
                if run.began <= record.at <= run.ended:
                    run.effects.append(record.event.action)


def rewinding(tx: Tx, session: str, to: int, runs: int, redo: bool) -> list[ev.Event]:
    """The events that make the conversation as it was after `to`."""
    now, then = log.load(tx, session), State()
    for record in _records(tx, session):
        if record.seq and record.seq > to:
            break
        apply(then, record)
    pairs = enumerate(zip(now.history, then.history, strict=False))
    kept = next((at for at, (a, b) in pairs if a != b), min(len(now.history), len(then.history)))
    turns = tuple(then.history[kept:])
    rewound = ev.Rewound(
        to, runs, redo, kept, turns, then.seen, then.changed, then.billed, then.compacted
    )
    rewound = replace(rewound, context=then.context, sections=then.sections)
    stale = [topic for topic in REWOUND_TOPICS if now.notes.get(topic) != then.notes.get(topic)]
    return [rewound, *(ev.Noted(topic, then.notes.get(topic)) for topic in stale)]


def refuse_in_mid_undo(tx: Tx, row: SessionRow) -> None:
    """The model would be told of changes that are half gone."""
    for record in log.read_to_show(tx, row.id, row.seq - 1):
        if isinstance(note := record.event, ev.Noted) and note.topic == UNDOING and note.value:
            hint = f"`treadle undo {row.id}` finishes it."
            raise UsageError(f"an undo of session {row.id} was cut off", hint)


def _records(tx: Tx, session: str) -> Iterator[ev.Record]:
    after = 0
    while page := log.read(tx, session, after):
        yield from page
        after += len(page)
