"""Keeps a worker's sessions in step with those of their trees that other workers drive.

The store is the only channel. Whenever it has changed, one reading serves all sessions here: it
tells parents which children are stuck, halts children whose ancestors have halted, and brings the
answers that the user has given anywhere in a tree.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from treadle.core import events as ev
from treadle.core.errors import StoreError
from treadle.core.keys import Note
from treadle.core.next_action import OUTAGE, QUESTION
from treadle.runtime.child_runs import STUCK, session_of
from treadle.runtime.permissions import ALWAYS_ALLOWED
from treadle.runtime.questions import NO_SANDBOX_ANSWER
from treadle.runtime.runtime import Runtime
from treadle.runtime.session import Session
from treadle.sandbox.allowed_hosts import ANSWERS
from treadle.sessions.lease import append
from treadle.store import sessions, units
from treadle.store.database import Stale, Tx
from treadle.store.events import select_events

T = TypeVar("T")

# A busy fleet's store changes all the time.
REST_SECONDS = 0.2
# The notes that hold for a whole tree, whichever of its sessions has them.
SHARED_TOPICS = (ANSWERS.name, NO_SANDBOX_ANSWER.name, ALWAYS_ALLOWED.name)
PARKED = ("waiting", "limit")


class _ChildStatus(NamedTuple):
    """How a child stood at an event of its log."""

    seq: int = 0
    stuck: str | None = None
    has_ended: bool = False


@dataclass
class _Watch:
    parent: Session
    job: ev.JobStarted
    status: _ChildStatus = field(default_factory=_ChildStatus)
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    def tell(self, status: _ChildStatus) -> None:
        self.status = status
        self.parent.set_stuck(self.job.id, status.stuck)
        if status.has_ended:
            self.ended.set()


class _Answers(NamedTuple):
    """A tree's shared notes, and how far each of its logs has been read for them."""

    read_to: Mapping[str, int] = {}
    notes: tuple[ev.Record, ...] = ()


class StoredRelatives:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        # Set when a child may need a worker, which this one is the first to know.
        self.child_is_due = asyncio.Event()
        self._watches: dict[str, _Watch] = {}
        self._units = Counter[str]()
        self._answers: dict[str, _Answers] = {}
        self._looking = asyncio.create_task(self._keep_looking())

    async def close(self) -> None:
        self._looking.cancel()
        await asyncio.wait([self._looking])

    @asynccontextmanager
    async def following(self, top: str) -> AsyncIterator[None]:
        """Keeps the answers of a unit's tree at hand."""
        root = sessions.root_of(top)
        self._units[root] += 1
        try:
            before = self._answers.get(root, _Answers())
            self._answers[root] = await self._runtime.db.read(_answers_of, root, before)
            yield
        finally:
            self._units -= Counter([root])
            if root not in self._units:
                self._answers.pop(root, None)

    def notes(self, root: str, note: Note[T]) -> list[T]:
        events = (record.event for record in self._answers.get(root, _Answers()).notes)
        stored = (e.value for e in events if isinstance(e, ev.Noted) and e.topic == note.name)
        return [value for value in map(note.decode, stored) if value is not None]

    async def watch(self, parent: Session, job: ev.JobStarted) -> bool:
        db, child = self._runtime.db, session_of(job)
        ((detached, status),) = await db.read(units.columns, "detached, status", [child])
        if detached != sessions.FLEET:
            return False
        if status == "limit":
            # Only the child can tell whether the limit has been raised far enough.
            await db.write(requeue, child, ["limit"])
        self._watches[job.key] = watch = _Watch(parent, job)
        self.child_is_due.set()
        self._runtime.store_changed.fire()
        try:
            await watch.ended.wait()
        finally:
            del self._watches[job.key]
            parent.set_stuck(job.id, None)
        return True

    def still_stuck(self, top: str) -> Callable[[Tx], None]:
        believed = [
            session_of(watch.job)
            for watch in self._watches.values()
            if sessions.within(watch.parent.id, top) and watch.status.stuck not in (None, OUTAGE)
        ]

        def check(tx: Tx) -> None:
            if any(status not in PARKED for (status,) in units.columns(tx, "status", believed)):
                raise Stale

        return check

    async def _keep_looking(self) -> None:
        while True:
            changed = asyncio.create_task(self._runtime.store_changed.wait())
            try:
                # It listens before we look, so a change during the look is not missed.
                await asyncio.sleep(0)
                rested = time.monotonic() + REST_SECONDS
                # Each driver meets a broken store for itself, and reports it.
                with suppress(StoreError):
                    await self._look()
                await changed
                await asyncio.sleep(rested - time.monotonic())
            finally:
                changed.cancel()

    async def _look(self) -> None:
        watches = dict(self._watches)
        children = {
            id: driver
            for id, driver in self._runtime.drivers.items()
            if driver.session.row.fleet and driver.session.row.parent
        }
        roots = {sessions.root_of(id) for id in (*watches, *children)}
        if not roots:
            return
        known = {key: watch.status for key, watch in watches.items()}
        before = {root: self._answers.get(root, _Answers()) for root in roots}

        def read(tx: Tx) -> tuple[dict[str, _ChildStatus], set[str], dict[str, _Answers]]:
            answers = {root: _answers_of(tx, root, before[root]) for root in roots}
            return _child_statuses(tx, known), units.halted(tx, children), answers

        statuses, halted, answers = await self._runtime.db.read(read)
        self._answers |= {root: each for root, each in answers.items() if root in self._units}
        for key, status in statuses.items():
            if self._watches.get(key) is watches[key]:
                watches[key].tell(status)
        for id in halted:
            children[id].pause()


def requeue(tx: Tx, id: str, statuses: Collection[str] = PARKED) -> None:
    """Makes a parked unit due, if nobody holds it."""
    row = sessions.find(tx, id)
    if row.fleet and row.status in statuses and not row.held:
        append(tx, id, ev.Parked("queued"))
        tx.ring()


def _child_statuses(tx: Tx, known: Mapping[str, _ChildStatus]) -> dict[str, _ChildStatus]:
    """Reads how children's runs stand, by their jobs' keys, if that has changed."""
    ids = {key: key.rpartition("#")[0] for key in known}
    rows = {id: r for id, *r in units.columns(tx, "id, status, seq, run, run_seq", ids.values())}
    found = {}
    for key, id in ids.items():
        if id not in rows:
            continue
        status, seq, run, run_seq = rows[id]
        if status in sessions.ENDINGS or key != f"{id}#{run}":
            found[key] = _ChildStatus(seq, has_ended=True)
        elif seq != known[key].seq:
            found[key] = _ChildStatus(seq, _why_stuck(tx, id, status, run_seq))
    return found


def _why_stuck(tx: Tx, id: str, status: str, run_seq: int) -> str | None:
    if status == "running":
        return None
    last = select_events(tx, id, ["parked"], [STUCK.name], after=run_seq)[-1:]
    if last and isinstance(note := last[0].event, ev.Noted):
        return STUCK.decode(note.value)
    return QUESTION if status == "waiting" else None


def _answers_of(tx: Tx, root: str, before: _Answers) -> _Answers:
    """Reads a tree's new shared notes. Only an answered session or its ancestor can have one."""
    answered = tx.all(
        "SELECT DISTINCT session FROM sessions JOIN mailbox ON session = sessions.id "
        "WHERE root = ? AND type = 'answer'",
        root,
    )
    ids = (each for (id,) in answered for each in (id, *units.ancestors_of(id)))
    read_to, notes = dict(units.columns(tx, "id, seq", ids)), list(before.notes)
    for id, seq in read_to.items():
        if seq != (after := before.read_to.get(id, 0)):
            notes += select_events(tx, id, (), SHARED_TOPICS, after=after)
    return _Answers(read_to, tuple(sorted(notes, key=lambda record: record.at)))
