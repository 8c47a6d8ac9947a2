"""What a run's judge is told: the goal, what the user said, the diff and the checks' results."""

import asyncio
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from treadle.core import events as ev
from treadle.core.history import shortened
from treadle.core.text import one_line
from treadle.goals.checks import Check
from treadle.goals.survey import printable
from treadle.policy.policy import Policy
from treadle.runtime.compaction.choice import level
from treadle.runtime.permissions import policy_for
from treadle.runtime.session import Session
from treadle.store import milestones
from treadle.store.database import Tx
from treadle.undo import intervals, recorder
from treadle.workspace.git import GitError
from treadle.workspace.snapshots import Snapshot, SnapshotStore, changes

MAX_QUOTED_CHARS = 20_000
MAX_DIFF_CHARS = 40_000
MAX_CHECKS_CHARS = 8000
MAX_FILES = 100
MAX_SHOWN_FILE_BYTES = 1_000_000


async def for_judge(session: Session, goal: str, results: Iterable[Check]) -> str:
    events = await session.runtime.db.read(_of_the_run, session.id)
    said = [f"{check}\n{check.output}".rstrip() for check in results]
    return (Path(__file__).with_name("task.md").read_text()).format(
        goal=goal,
        request=_fitted(list(_users_words(events)), MAX_QUOTED_CHARS),
        report=shortened(session.state.run.answer, MAX_QUOTED_CHARS),
        checks=_fitted(said, MAX_CHECKS_CHARS) or "The run has no checks.",
        diff=await _diff(session, events),
    )


def _of_the_run(tx: Tx, session: str) -> list[ev.Event]:
    """From the log: a compaction may drop a steer, and a resume has snapshots of its own."""
    types, events = ("run_started", "message", "question", "answered"), list[ev.Event]()
    for record in milestones.select(tx, session, types, [intervals.SPAN.name]):
        if isinstance(record.event, ev.RunStarted) and not record.event.continues:
            events.clear()
        events.append(record.event)
    return events


def _users_words(events: Sequence[ev.Event]) -> Iterator[str]:
    asked, opening = {}, ""
    for event in events:
        match event:
            case ev.Message(text, source="user"):
                yield opening + text
                opening = "Later, the user said: "
            case ev.Question(id, "ask", text):
                asked[id] = text
            case ev.Answered(id, answer) if id in asked:
                yield f'Asked "{one_line(asked[id], 500)}", the user answered: {answer}'


def _fitted(texts: Sequence[str], chars: int) -> str:
    """Cuts the longest first, so that none crowds the others out."""
    each = level([len(text) for text in texts], chars)
    return shortened("\n\n".join(shortened(text, each) for text in texts), 2 * chars)


async def _diff(session: Session, events: Sequence[ev.Event]) -> str:
    notes = (event.value for event in events if isinstance(event, ev.Noted) and event.value)
    if not (spans := list(filter(None, map(intervals.SPAN.decode, notes)))):
        return "The run has changed no file."
    # A worktree's set-up is followed by a second.
    span = [each for each in spans if each.run == spans[0].run][-1]
    if span.before is None:
        return "There is no diff: the files have no snapshot."
    store = span.store(session.runtime.home)
    try:
        now = await recorder.take(session, store)
        return await asyncio.to_thread(_described, store, span.before, now, policy_for(session))
    except (GitError, OSError) as error:
        return f"There is no diff: {error}"


def _described(store: SnapshotStore, before: Snapshot, after: Snapshot, policy: Policy) -> str:
    hidden, lines, shown = policy.hider(), [], {}
    files = {
        name: change
        for name, change in changes.between(store, before, after)[0].items()
        if not change.private or hidden(str(store.top / name))
    }
    for name, change in list(files.items())[:MAX_FILES]:
        path, why = str(store.top / name), ""
        if hidden(path) or policy.asks_to_read(path):
            why = " (a rule hides its content)"
        elif os.path.isfile(path) and os.path.getsize(path) > MAX_SHOWN_FILE_BYTES:
            why = " (too large to show)"
        else:
            shown[name] = change
        lines.append(f"{change.kind}: {one_line(printable(name), 200)}{why}")
    if len(files) > MAX_FILES:
        lines.append(f"and {len(files) - MAX_FILES:,} more")
    patch = changes.patch(store, shown).decode(errors="replace").replace("\0", "\ufffd")
    parts = [part.rstrip("\n") for part in re.split(r"(?m)^(?=diff --git )", patch) if part]
    listed = "\n".join(lines) or "The run has changed no file that git does not ignore."
    return f"{listed}\n\n{_fitted(parts, MAX_DIFF_CHARS)}".rstrip()
