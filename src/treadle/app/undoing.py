"""Shows what a session's runs changed, and takes runs back: their files and their conversation.

An undo is noted in the log, then changes the files, then rewinds. Each file ends either as it was
or as it should be, so whoever finds the note can finish the work.
"""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec import Struct

from treadle.app import timeline
from treadle.app.merging import refuse_unless_idle
from treadle.app.timeline import UNDOING, Run, Timeline
from treadle.core import events as ev
from treadle.core.errors import UsageError
from treadle.policy.judging import Policy
from treadle.runtime.runtime import Runtime
from treadle.runtime.snapshots import Span
from treadle.runtime.worktrees import worktree_of
from treadle.store import jobs, log, sessions
from treadle.store.database import Tx
from treadle.store.sessions import Lease, SessionRow
from treadle.workspace import changes, restoring, snapshots, worktrees
from treadle.workspace.changes import Change
from treadle.workspace.git import GitError
from treadle.workspace.merging import Conflict
from treadle.workspace.snapshots import Snapshot, Store


@dataclass
class Changes:
    """What some runs did. Paths count from the top of the checkout."""

    runs: Sequence[Run]
    store: Store | None = None
    files: dict[str, Change] = field(default_factory=dict)
    # What the snapshots do not cover, each with the reason.
    not_covered: dict[str, str] = field(default_factory=dict)
    # The files that someone else has changed. An undo that returns has left them alone.
    edited: set[str] = field(default_factory=set)
    folder_modes: dict[str, int] = field(default_factory=dict)

    @property
    def commands(self) -> list[str]:
        """The calls that may have done more than change the workspace's files."""
        effects = (action for run in self.runs for action in run.effects if not action.changes)
        return list(dict.fromkeys(action.command or str(action) for action in effects))

    def patch(self, *, binary: bool = False) -> bytes:
        return changes.patch(self.store, self.files, binary=binary) if self.store else b""


class Request(Struct, frozen=True):
    runs: int = 1
    redo: bool = False
    keep_edits: bool = False


async def diff(runtime: Runtime, session: str, last: int | None = None) -> Changes:
    """Of all the runs that stand, or the `last` of them. An unfinished one counts up to now."""
    row = await runtime.db.read(sessions.find, session)
    await _refuse_if_shared(runtime, row)
    runs = (await runtime.db.read(timeline.read, row)).standing
    return await asyncio.to_thread(_changes, runtime.home, row, runs[-last:] if last else runs)


async def undo(runtime: Runtime, session: str, request: Request) -> tuple[Request, Changes]:
    """Returns what was asked and what it did. An undo that was cut off is finished instead.

    Raises `Conflict`, having changed nothing, if it would overwrite a later edit.
    """
    row = await runtime.db.read(sessions.find, session)
    await _refuse_if_shared(runtime, row)
    holder = runtime.db.holder

    def claim(tx: Tx) -> Lease:
        refuse_unless_idle(sessions.find(tx, row.id))
        if any(job.outcome is None for job in jobs.under(tx, row.id)):
            raise UsageError(
                f"session {row.id} has jobs that may still change files",
                f"End them with `treadle stop {row.id}`.",
            )
        return sessions.acquire(tx, row.id, holder)

    async def leased() -> tuple[Request, Changes]:
        lease = await runtime.db.write(claim)
        try:
            return await _undo(runtime, row, lease, request)
        finally:
            await runtime.db.write(lambda tx: sessions.release(tx, lease))

    # The lease must last as long as files are being written, whatever becomes of the caller.
    return await asyncio.shield(runtime.spawn(leased()))


async def _undo(
    runtime: Runtime, row: SessionRow, lease: Lease, request: Request
) -> tuple[Request, Changes]:
    db, home = runtime.db, runtime.home
    if cut_off := (await db.read(log.load, row.id)).notes.get(UNDOING):
        # There is no way back from here, so what was edited in the meantime is kept.
        request = msgspec.convert(cut_off | {"keep_edits": True}, Request)
    to, runs = _target(await db.read(timeline.read, row), request, row.id)
    found = await asyncio.to_thread(_plan, home, row, runs, request)
    await db.write(
        lambda tx: log.append(tx, lease, [ev.Noted(UNDOING, msgspec.to_builtins(request))])
    )
    if found.store:
        try:
            await asyncio.to_thread(restoring.apply, found.store, found.files, found.folder_modes)
        except OSError as error:
            hint = f"Mend that, and `treadle undo {row.id}` finishes the work."
            raise UsageError(f"cannot restore a file: {error}", hint) from None
    events = await db.read(timeline.rewinding, row.id, to, len(runs), request.redo)
    await db.write(lambda tx: log.append(tx, lease, [*events, ev.Noted(UNDOING)]))
    if (worktree := worktree_of(home, row)) and worktree.ready:
        subject = f"{'Redo' if request.redo else 'Undo'}: {row.title}"
        # A merge commits what is left, and says so if it cannot.
        with suppress(GitError):
            await asyncio.to_thread(worktrees.commit_all, worktree, subject)
    return request, found


def _target(line: Timeline, request: Request, session: str) -> tuple[int, list[Run]]:
    if request.redo:
        if not line.undone:
            raise UsageError(f"session {session} has no undo since its last run")
        return line.undone[-1]
    if not 0 < request.runs <= len(line.standing):
        left = len(line.standing) or "no"
        raise UsageError(f"session {session} has {left} run{'s' * (left != 1)} to undo")
    runs = line.standing[-request.runs :]
    return runs[0].start, runs


def _plan(home: Path, row: SessionRow, runs: list[Run], request: Request) -> Changes:
    found = _changes(home, row, runs)
    if not request.redo:
        found.files = {path: change.reversed() for path, change in found.files.items()}
    if found.store:
        if not found.store.folder.is_dir():
            raise UsageError(f"{found.store.folder} is gone, so its files cannot be restored")
        clear = {path: change for path, change in found.files.items() if path not in found.edited}
        found.edited |= restoring.conflicts(found.store.top, clear)
    if found.edited and not request.keep_edits:
        hint = (
            "Nothing was changed. With --keep-edits, these stay as they are and the rest is done."
        )
        raise Conflict("this would overwrite later edits to", found.edited, hint)
    found.files = {path: change for path, change in found.files.items() if path not in found.edited}
    return found


def _changes(home: Path, row: SessionRow, runs: Sequence[Run]) -> Changes:
    found, steps = Changes(runs), []
    for run in runs:
        for span in run.spans.values():
            after = span.after or _now(home, row, span)
            store = span.store(home)
            if not (span.before and after):
                found.not_covered[f"run {run.number}"] = "it has no snapshots"
                continue
            if found.store not in (None, store):
                raise UsageError("these runs worked in different places", "Take one at a time.")
            step, unknown = changes.between(store, span.before, after)
            steps.append(step)
            found.store = store
            found.not_covered |= unknown | _unrecorded(store, run, after, {*step, *unknown})
            modes = store.facts(after).modes | store.facts(span.before).modes
            found.folder_modes = modes | found.folder_modes
    found.files, interrupted = changes.combined(steps)
    found.edited = interrupted & found.files.keys()
    return found


def _now(home: Path, row: SessionRow, span: Span) -> Snapshot | None:
    if row.finished or span.run != row.run or not span.before:
        return None
    grant, store = row.settings.grant, span.store(home)
    return snapshots.take(store, Policy(grant.mode, grant.rules, store.folder, home).hider())


def _unrecorded(store: Store, run: Run, after: Snapshot, known: set[str]) -> dict[str, str]:
    """The files that a file tool changed, and that neither snapshot holds."""
    touched = [change for action in run.effects for change in action.changes]
    paths = {Path(each.path) for each in touched if each.before or os.path.lexists(each.path)}
    outside = {path for path in paths if not path.is_relative_to(store.folder)}
    inside = {str(path.relative_to(store.top)) for path in paths - outside} - known
    ignored = inside - changes.lookup(store, after, inside).keys()
    reasons = dict.fromkeys(map(str, outside), "it is outside the working directory")
    return reasons | dict.fromkeys(ignored, changes.IGNORED)


async def _refuse_if_shared(runtime: Runtime, row: SessionRow) -> None:
    parent = await runtime.db.read(sessions.get, row.parent) if row.parent else None
    if parent and parent.settings.cwd == row.settings.cwd:
        raise UsageError(f"the changes of {row.id} count as its parent's", f"Name {parent.id}.")
