"""Records the workspace as each effect of a run begins and ends.

The log holds the latest point and what is at work, so a new runner goes on where the last one died.
"""

import asyncio
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import TypeVar

from msgspec.structs import replace

from treadle.core.errors import StoreError, ToolError
from treadle.core.events import Event
from treadle.core.grant import FileChange
from treadle.core.live import Notice
from treadle.core.text import one_line
from treadle.runtime import missing_workspace
from treadle.runtime.permissions import policy_for, rules_for
from treadle.runtime.session import Session
from treadle.sandbox import confinement
from treadle.settings.home import check_disk_space
from treadle.undo import evidence, intervals
from treadle.undo.intervals import INTERVAL, SPAN, WATCH, PendingEdit, Point, Span, WorkspaceWatch
from treadle.workspace import git_state, snapshots
from treadle.workspace.folder_scan import folder_identity
from treadle.workspace.git import GitError
from treadle.workspace.locks import interruptible
from treadle.workspace.snapshots import Snapshot, SnapshotStore

T = TypeVar("T")

SLOW_SECONDS = 1.0
MAX_NOTICE_CHARS = 400


async def take(
    session: Session, store: SnapshotStore, only: Iterable[str] | None = None
) -> Snapshot:
    """Takes a snapshot of the files as they are now. May raise `GitError` or `OSError`."""
    with _notice_if_slow(session):
        return await _given_room(session, _taking(session, store, only))


async def _given_room(session: Session, record: Callable[[], T]) -> T:
    """Makes a record. On a full disk it interrupts the run, as a commit does, unless that stops.

    Going on without the record would lose what the last command destroyed. The next runner makes
    it, once there is room.
    """

    async def attempt() -> T:
        try:
            return await interruptible(record)
        except (GitError, OSError):
            closing = session.state.run.closing
            if not (closing and closing.status == "stopped"):
                check_disk_space(session.runtime.home)
            raise

    with suppress(GitError, OSError):
        return await attempt()
    # The room may have come back between the failure and the look at the disk.
    return await attempt()


def _taking(
    session: Session, store: SnapshotStore, only: Iterable[str] | None = None
) -> Callable[[], Snapshot]:
    # The filter is costly to make, and a snapshot asks it only about new files.
    hidden = cache(policy_for(session).denied_path_filter)
    return partial(
        snapshots.take,
        store,
        lambda path: hidden()(path),
        rules=repr(rules_for(session)),
        left_out=_own_output(),
        only=only,
    )


@contextmanager
def _notice_if_slow(session: Session) -> Iterator[None]:
    slow = Notice("taking a snapshot of the files, for undo")
    timer = asyncio.get_running_loop().call_later(SLOW_SECONDS, session.show, slow)
    try:
        yield
    finally:
        timer.cancel()


def _own_output() -> Callable[[str], bool]:
    """Returns a filter for the files that this process prints to, which grow with every event."""
    outputs = []
    for descriptor in (1, 2):
        with suppress(OSError):
            if stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                outputs.append(status)

    def is_output(path: str) -> bool:
        with suppress(OSError):
            return any(os.path.samestat(os.lstat(path), output) for output in outputs)
        return False

    return is_output


def effect_name(session: Session, effect: str) -> str:
    return f"{session.id} {effect}"


class Recorder:
    """Writes the intervals of a session, and of the children that share its folder."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = asyncio.Lock()
        self._warming = asyncio.Lock()
        self._resumed = False
        self._warned: set[str] = set()
        # False once the run has waited for a person, or had no runner, since the latest point.
        self._watched = True

    def parked(self, session: Session) -> None:
        """Marks the open effects as unwatched: a person may be at the files while it waits."""
        names = watch.effects if (watch := self._watch) else ()
        if any(name.startswith(effect_name(session, "")) for name in names):
            self._watched = False

    async def warm_up(self) -> None:
        """Fills the store of a large checkout, so that the first effect finds little to copy.

        It records nothing in the log. The effect takes its own snapshot, and reports any failure.
        """
        from treadle.workspace.snapshots.users_index import is_in_large_checkout

        session = self._session
        has_begun = self._span or self._lock.locked()
        if (
            has_begun
            or missing_workspace.fault_of(session)
            or not is_in_large_checkout(session.cwd)
        ):
            return
        async with self._warming:
            with suppress(GitError, OSError, StoreError, ToolError):
                store = await self._find_store()
                await interruptible(_taking(session, store))
                # Without a sandbox every pack is copied, which is too much for what may not come.
                if await confinement.applies(session):
                    await interruptible(partial(git_state.record, store, True))

    async def resume(self) -> None:
        """Accounts for the time in which no runner held the session."""
        async with self._lock:
            if not self._resumed:
                await self._end_whole_run_span()
                calls = self._session.state.calls.items()
                begun = [id for id, call in calls if call.intent and not call.result]
                await self._end_unwatched([effect_name(self._session, id) for id in begun])
                self._resumed = True

    async def begin(
        self, name: str, key: str, files: Sequence[FileChange] = (), *, prepares: bool = False
    ) -> None:
        """Records that an effect begins.

        `key` names the effect's job, if it has one. With `files`, it changes no others.
        """
        async with self._lock:
            first = None if self._span else await self._start_span()
            if not (store := self._store):
                return
            watch = self._watch or WorkspaceWatch(first or Point(time.time()))
            if name in watch.effects or name in watch.edits:
                return
            if files:
                point = await self._point(store, [each.path for each in files])
                wanted = {intervals.quoted(each.path): each.after for each in files}
                edits = watch.edits | {name: PendingEdit(point, wanted)}
                await self._commit(replace(watch, edits=edits))
                return
            watch, events = await self._advance(store, watch, first)
            effects = watch.effects | {name: key}
            await self._commit(replace(watch, effects=effects, prepares=prepares), *events)

    async def end(self, name: str) -> None:
        async with self._lock:
            is_open = (watch := self._watch) and (name in watch.edits or name in watch.effects)
            if not (watch and is_open and (store := self._store)):
                return
            if name in watch.edits:
                await self._end_edit(store, watch, name, watched=True)
            else:
                await self._end_effects(store, watch, [name])
                if watch.prepares:
                    await self._start_span()

    async def finish(self) -> None:
        """Ends every effect as the run ends. In a worktree, its work has just been committed."""
        async with self._lock:
            await self._end_unwatched(())
        await self.follow_branch(ending=True)

    async def follow_branch(self, *, ending: bool = False) -> None:
        """Records a worktree's branch and HEAD, which the run's commits have just reached."""
        if not self._session.state.settings.checkout:
            return
        from treadle.workspace.worktrees.commits import is_run_commit

        async with self._lock:
            watch, (commit, head) = self._watch, await self._position()
            if not (watch and self._store):
                return
            session, last = self._session, watch.point
            point = replace(last, commit=commit, head=last.head if ending else head)
            is_own = partial(is_run_commit, session.cwd, session.id, last.commit, commit)
            if point != last and (not ending or await asyncio.to_thread(is_own)):
                await self._commit(replace(watch, point=point))

    @property
    def _span(self) -> Span | None:
        """This run's span, if it is of the folder where the run now works."""
        state = self._session.state
        if (span := SPAN.get(state)) and span.run == state.run.number:
            is_here = span.folder in ("", state.settings.cwd)
            if is_here or span.store(self._session.runtime.home).folder == self._session.cwd:
                return span
        return None

    @property
    def _store(self) -> SnapshotStore | None:
        # Another folder's files, or none, are not what the run has left.
        span = None if missing_workspace.fault_of(self._session) else self._span
        return span.store(self._session.runtime.home) if span and span.before else None

    @property
    def _watch(self) -> WorkspaceWatch | None:
        return WATCH.get(self._session.state)

    async def _commit(self, watch: WorkspaceWatch, *events: Event) -> None:
        await self._session.commit(*events, WATCH.event(watch))

    async def _start_span(self) -> Point | None:
        session = self._session
        with _notice_if_slow(session):
            async with self._warming:
                began = time.time()
        span = Span(session.state.run.number, has_intervals=True)
        try:
            store = await self._find_store()
            files = await take(session, store)
        except (GitError, OSError) as error:
            said = f"no snapshot, so undo cannot restore files: {error}"
            await session.commit(SPAN.event(span, one_line(said, MAX_NOTICE_CHARS)))
            return None
        point = Point(began, files, await self._git_state(store), *await self._position())
        span = replace(span, top=str(store.top), folder=str(store.folder), before=files)
        span = replace(span, identity=folder_identity(span.folder) or "")
        # Only a job that an earlier run left going, in this folder, has anything to answer for.
        earlier, watch = SPAN.get(session.state), self._watch
        if not (watch and watch.jobs and earlier and earlier.folder == span.folder):
            watch = WorkspaceWatch(point)
        await self._commit(watch, SPAN.event(span))
        return point

    async def _find_store(self) -> SnapshotStore:
        where = self._session.runtime.home, self._session.cwd
        return await _given_room(self._session, partial(snapshots.store_for, *where))

    async def _end_whole_run_span(self) -> None:
        """Ends the span of a run that began without intervals, and begins one that has them."""
        if (span := self._span) and span.before and not (span.has_intervals or span.after):
            point = await self._point(span.store(self._session.runtime.home))
            ended, anew = replace(span, after=point.files), replace(span, has_intervals=True)
            state = self._session.state
            jobs = tuple(state.jobs[id].started for id in state.open_jobs)
            commands = tuple(job.key for job in jobs if job.kind == "command")
            watch = WorkspaceWatch(point, jobs=commands)
            await self._commit(watch, SPAN.event(ended), SPAN.event(anew))

    async def _end_unwatched(self, still_open: Sequence[str]) -> None:
        """Ends every effect that nobody has seen end, except those `still_open`."""
        if not (store := self._store):
            return
        while (watch := self._watch) and watch.edits:
            await self._end_edit(store, watch, next(iter(watch.edits)), watched=False)
        if watch and (watch.effects or watch.jobs):
            self._watched = False
            await self._end_effects(store, watch, [n for n in watch.effects if n not in still_open])

    async def _end_edit(
        self, store: SnapshotStore, watch: WorkspaceWatch, name: str, *, watched: bool
    ) -> None:
        edits = dict(watch.edits)
        edit = edits.pop(name)
        now = await self._point(store, list(map(intervals.unquoted, edit.files)))
        interval = evidence.edit_until(edit, now, watched=watched)
        await self._commit(replace(watch, edits=edits), INTERVAL.event(interval))

    async def _end_effects(
        self, store: SnapshotStore, watch: WorkspaceWatch, names: Sequence[str]
    ) -> None:
        # Asked first: a job that ends during the snapshot may write after it.
        left = self._running(watch.effects[name] for name in names)
        watch, events = await self._advance(store, watch)
        effects = {name: key for name, key in watch.effects.items() if name not in names}
        jobs = tuple(dict.fromkeys([*watch.jobs, *left]))
        await self._commit(replace(watch, effects=effects, jobs=jobs), *events)

    async def _advance(
        self, store: SnapshotStore, watch: WorkspaceWatch, now: Point | None = None
    ) -> tuple[WorkspaceWatch, list[Event]]:
        """Moves the watch to a new point. Returns it, with the interval that this ends."""
        jobs, job_client = self._running(watch.jobs), self._session.runtime.job_client
        now = now or await self._point(store)
        interval = None
        if evidence.may_have_changed(watch, now):
            interval = await asyncio.to_thread(
                evidence.interval_until, store, job_client, watch, now, watched=self._watched
            )
        self._watched = not (watch.effects and self._session.state.run.parked)
        return replace(watch, point=now, jobs=jobs), [INTERVAL.event(interval)] if interval else []

    def _running(self, keys: Iterable[str]) -> tuple[str, ...]:
        return tuple(
            key for key in keys if evidence.is_running(self._session.runtime.job_client, key)
        )

    async def _point(self, store: SnapshotStore, only: Sequence[str] | None = None) -> Point:
        began = time.time()
        if only is not None:
            return Point(began, await self._files(store, only))
        # In turn: two threads that make many short system calls mostly wait for each other.
        files, git = await self._files(store), await self._git_state(store)
        return Point(began, files, git, *await self._position())

    async def _position(self) -> tuple[str, str]:
        """Returns `Point.commit` and `Point.head`."""
        if not self._session.state.settings.checkout:
            return "", ""
        from treadle.workspace.worktrees.commits import branch_tip, stray_head

        where = self._session.runtime.home, self._session.cwd
        return await asyncio.to_thread(lambda: (branch_tip(*where), stray_head(*where)))

    async def _files(
        self, store: SnapshotStore, only: Sequence[str] | None = None
    ) -> Snapshot | None:
        try:
            return await take(self._session, store, only)
        except (GitError, OSError) as error:
            self._warn(f"no snapshot, so undo cannot take back this step: {error}")
            return None

    async def _git_state(self, store: SnapshotStore) -> str | None:
        try:
            confined = await confinement.applies(self._session)
            return await _given_room(self._session, partial(git_state.record, store, confined))
        except (GitError, OSError) as error:
            self._warn(f"undo cannot take back what this step does to git: {error}")
            return None

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._session.show(Notice(one_line(text, MAX_NOTICE_CHARS)))
