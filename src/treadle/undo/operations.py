"""Shows what a session's runs changed, and takes that back: files, git state and conversation.

An undo is written to the log, then changes the workspace, then rewinds. Each file ends either as it
was or as it should be, so whoever finds the note can finish the work.
"""

import asyncio
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import asdict, replace

from treadle.core.errors import SessionBusy, Settled, UsageError
from treadle.policy.policy import Policy
from treadle.runtime.runtime import Runtime
from treadle.sessions.lease import held, refuse_unless_idle
from treadle.sessions.steer import record_spared_endings
from treadle.sessions.validation import refuse_evaluation
from treadle.store import jobs, log, sessions
from treadle.store.database import Tx
from treadle.store.sessions import Lease, SessionRow
from treadle.undo import attribution, evidence, intervals, plan, timeline
from treadle.undo.attribution import Attribution
from treadle.undo.intervals import Interval, Point, RecordedInterval, UndoRecord, UndoRequest
from treadle.undo.plan import Changes
from treadle.undo.switched_branch import doubt_tracked_files
from treadle.undo.timeline import RecordedRun, Timeline
from treadle.workspace import git_state, snapshots
from treadle.workspace.git import GitError
from treadle.workspace.locks import interruptible
from treadle.workspace.snapshots import SnapshotStore, restore
from treadle.workspace.snapshots.changes import PathChange
from treadle.workspace.snapshots.restore import join_consecutive
from treadle.workspace.worktrees import commits
from treadle.workspace.worktrees.worktree import Worktree
from treadle.worktrees.feature import worktree_of


async def diff(runtime: Runtime, session: str, last: int | None = None) -> Changes:
    """Returns what the runs in effect changed, or the `last` of them.

    An unfinished one counts up to now.
    """
    row = await runtime.db.read(sessions.find, session)
    await _refuse_if_shared(runtime, row)
    line = await runtime.db.read(timeline.read, row)
    runs = line.in_effect[-last:] if last else line.in_effect
    attributed = await _changes_of(runtime, row, line, runs, strict=True)
    return await asyncio.to_thread(plan.made_by, runs, attributed)


async def undo(
    runtime: Runtime, session: str, request: UndoRequest, last_run: int | None = None
) -> tuple[UndoRequest, Changes]:
    """Takes back runs, or finishes an undo that was cut off. Returns the request and its changes.

    Having changed nothing, it raises `Doubtful` if some changes may not be the run's,
    `Conflict` if it would overwrite a later edit, and `Settled` if `last_run` is no longer the
    last that stands.
    """
    row = await runtime.db.read(sessions.find, session)
    refuse_evaluation(row, "undone")
    if (await runtime.db.read(sessions.find, row.root)).fleet:
        raise UsageError(
            f"session {row.id} ran on the fleet, and what it has pushed cannot be undone",
            f"`treadle discard {row.root}` drops its work, and a new run can take a part back. "
            "If it is merged, use `git revert`.",
        )
    await _refuse_if_shared(runtime, row)
    _refuse_without_project(runtime.home, row)
    await record_spared_endings(runtime, row)
    row = await runtime.db.read(sessions.find, row.id)

    def check(tx: Tx) -> None:
        refuse_unless_idle(sessions.find(tx, row.id))
        if any(job.outcome is None for job in jobs.under(tx, row.id)):
            raise SessionBusy(
                f"session {row.id} has jobs that may still change files",
                f"End them with `treadle stop {row.id}`, or in the terminal UI's list of jobs.",
            )

    async def leased() -> tuple[UndoRequest, Changes]:
        async with held(runtime, row.id, check) as lease:
            if last_run is not None:
                _require_last(await undoable_runs(runtime, row), last_run)
            return await _undo(runtime, row, lease, request)

    # The lease must last as long as files are being written, whatever becomes of the caller.
    return await asyncio.shield(runtime.spawn(leased()))


def _require_last(runs: Sequence[RecordedRun], number: int) -> None:
    if not runs or runs[-1].number != number:
        raise Settled(f"run {number} is not the last run that stands", "Nothing was undone.")


async def undoable_runs(runtime: Runtime, row: SessionRow) -> Sequence[RecordedRun]:
    """Lists the runs that an undo could take back, oldest first."""
    return (await runtime.db.read(timeline.read, row)).in_effect


def present_tree(home: Path, row: SessionRow) -> str:
    """Returns the tree of the files where a session works, as a check would find them now."""
    return _snapshot(home, row, snapshots.store_for(home, Path(row.settings.cwd))).tree


async def recover(runtime: Runtime, session: str, folder: Path) -> list[Path]:
    """Writes out what the session's undos removed or overwrote, in a folder for each undo."""
    row = await runtime.db.read(sessions.find, session)
    line = await runtime.db.read(timeline.read, row)
    if os.path.lexists(folder):
        raise UsageError(f"{folder} is already there", "Name a folder that is still to be made.")

    def write_out() -> list[Path]:
        written = []
        for seq, span, interval in line.restorations:
            store, target = span.store(runtime.home), folder.resolve() / str(seq)
            # An older undo's copies may have been freed.
            with suppress(GitError):
                did = attribution.file_changes(store, interval)[0].items()
                if files := {path: PathChange(None, c.before) for path, c in did if c.before}:
                    folder.mkdir(0o700, parents=True, exist_ok=True)
                    target.mkdir()
                    restore.apply(replace(store, top=target, folder=target), files, {})
                    written += [target / path for path in files if os.path.lexists(target / path)]
        return written

    try:
        return await asyncio.to_thread(write_out)
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error}") from None


async def _undo(
    runtime: Runtime, row: SessionRow, lease: Lease, request: UndoRequest
) -> tuple[UndoRequest, Changes]:
    db, home = runtime.db, runtime.home
    note = UndoRecord(**asdict(request))
    if cut_off := intervals.UNDOING.get(await db.read(log.load, row.id)):
        # There is no way back from here, so what was edited in the meantime is kept.
        note = replace(cut_off, keep_edits=True)
    line = await db.read(timeline.read, row)
    to, runs = await db.read(_target, row, line, note)
    if note.redo:
        attributed = await asyncio.to_thread(_redo_changes, home, line, strict=not cut_off)
    else:
        attributed = await _changes_of(runtime, row, line, runs, strict=not cut_off)
    note, found = await interruptible(partial(_prepare, row, line, runs, attributed, note))
    await db.write(lambda tx: log.append(tx, lease, [intervals.UNDOING.event(note)]))
    if cut_off:
        await asyncio.to_thread(_remove_emptied_folders, attributed, cut_off, found)
    note = await asyncio.to_thread(_apply, home, row, line, found, note)

    now, then = await db.read(log.load, row.id), await db.read(timeline.state_at, row.id, to)
    calls = [(each.call, each.action.tool) for run in runs for each in run.effects if each.call]
    events = [
        intervals.UNDOING.event(note),
        *timeline.rewind_events(now, then, to, len(runs), note.redo),
        *await runtime.lifecycle.on_undo(row, then, calls, redo=note.redo),
        intervals.WATCH.event(None),
        intervals.UNDOING.event(None),
    ]
    await db.write(lambda tx: log.append(tx, lease, events))
    return note, found


def _target(
    tx: Tx, row: SessionRow, line: Timeline, request: UndoRequest
) -> tuple[int, list[RecordedRun]]:
    """Returns the event to go back to, and the runs that this takes back or brings back."""
    if request.redo:
        if not line.undos or line.undos[-1].seq < line.run_started:
            raise UsageError(f"session {row.id} has no undo since its last run")
        return line.undos[-1].seq - 1, line.undos[-1].taken
    if request.to is None:
        if not 0 < request.runs <= len(line.in_effect):
            left = len(line.in_effect) or "no"
            raise UsageError(f"session {row.id} has {left} run{'s' * (left != 1)} to undo")
        runs = line.in_effect[-request.runs :]
        return runs[0].start, runs
    listed = f"`treadle show {row.id} --json` gives each event's `seq`."
    if any(each.to < request.to < each.seq for each in line.undos):
        raise UsageError(f"event {request.to} has already been taken back", listed)
    to = timeline.step_at(tx, row.id, request.to)
    kept, runs = line.split(to)
    if not runs or to < line.forked:
        raise UsageError(f"session {row.id} cannot go back to event {request.to}", listed)
    whole = [each for each in runs[0].intervals if not each.span.has_intervals]
    if runs[0].partial and whole and kept[-1].effects:
        raise UsageError(
            f"run {runs[0].number} has no record of its steps, only of its start and its end",
            f"`--to {kept[-1].start}` takes all of it back.",
        )
    return to, runs


async def _changes_of(
    runtime: Runtime, row: SessionRow, line: Timeline, runs: Sequence[RecordedRun], *, strict: bool
) -> Attribution:
    home = runtime.home
    recorded = [each for run in runs for each in run.intervals]
    if runs:
        recorded = await interruptible(partial(_until_now, runtime, row, line, recorded))
    if not recorded:
        return Attribution(home)
    since = min(each.interval.before.at for each in recorded)
    others = await runtime.db.read(attribution.neighbours, runtime.job_client, row, since)
    return await asyncio.to_thread(attribution.attribute, home, recorded, others, strict=strict)


def _until_now(
    runtime: Runtime, row: SessionRow, line: Timeline, recorded: list[RecordedInterval]
) -> list[RecordedInterval]:
    """Adds the intervals of what was at work when the log ends, up to the workspace as it is."""
    if not (span := line.span):
        return recorded
    home, store, watch = runtime.home, span.store(runtime.home), line.watch
    if not (span.has_intervals or span.after or row.finished) and span.run == row.run:
        *earlier, last = recorded
        interval = replace(last.interval, after=_point(home, row, store))
        return [*earlier, last._replace(interval=interval)]
    found: list[Interval | None] = []
    for edit in watch.edits.values() if watch else ():
        now = _point(home, row, store, map(intervals.unquoted, edit.files))
        found.append(evidence.edit_until(edit, now, watched=False))
    if watch and (watch.effects or watch.jobs):
        now, watched = _point(home, row, store), row.held and row.status == "running"
        found.append(
            evidence.interval_until(store, runtime.job_client, watch, now, watched=watched)
        )
    return [*recorded, *(RecordedInterval(row.seq, span, each) for each in found if each)]


def _redo_changes(home: Path, line: Timeline, *, strict: bool) -> Attribution:
    """Returns what a redo takes back: the undo's changes or, if unrecorded, the runs' reversed."""
    last = line.undos[-1]
    if last.did:
        return attribution.attribute(home, [last.did], (), strict=strict)
    made = [each for run in last.taken for each in run.intervals if not each.span.has_intervals]
    backwards = [
        each._replace(interval=Interval(each.interval.after, each.interval.before, exact=True))
        for each in reversed(made)
    ]
    return attribution.attribute(home, backwards, (), strict=strict)


def _point(
    home: Path, row: SessionRow, store: SnapshotStore, only: Iterable[str] | None = None
) -> Point:
    """Records the workspace as it is now, or `only` those files."""
    began, files = time.time(), _snapshot(home, row, store, only)
    commit = commits.branch_tip(home, store.folder) if row.settings.checkout else ""
    return Point(began, files, git_state.record(store, True), commit)


def _snapshot(
    home: Path, row: SessionRow, store: SnapshotStore, only: Iterable[str] | None = None
) -> snapshots.Snapshot:
    _refuse_if_gone(store.folder)
    grant = row.settings.grant
    hidden = Policy(grant.mode, grant.rules, store.folder, home).denied_path_filter()
    return snapshots.take(store, hidden, rules=repr(grant.rules), only=only)


def _prepare(
    row: SessionRow, line: Timeline, runs: list[RecordedRun], deltas: Attribution, note: UndoRecord
) -> tuple[UndoRecord, Changes]:
    """Keeps a copy of all that the undo may change, and works out the change."""
    before = None
    if store := deltas.store:
        before = _point(deltas.home, row, store, [f"{store.top}/{path}" for path in deltas.files])
        if not note.redo:
            doubt_tracked_files(deltas, line.points, note.before or before)
    found = plan.plan(runs, deltas, note)
    paths = tuple(sorted({*note.paths, *map(intervals.quoted, found.files)}))
    return replace(note, paths=paths, before=note.before or before), found


def _remove_emptied_folders(deltas: Attribution, cut_off: UndoRecord, found: Changes) -> None:
    """Finishes the removal of the files that are gone already, and so are in the plan no more."""
    if store := deltas.store:
        done = {*map(intervals.unquoted, cut_off.paths)}.difference(found.files, found.edited)
        gone = {
            path: PathChange(chain[-1].change.after, None)
            for path, chain in deltas.files.items()
            if path in done and chain and not os.path.lexists(store.top / path)
        }
        restore.apply(store, gone, {})


def _apply(
    home: Path, row: SessionRow, line: Timeline, found: Changes, note: UndoRecord
) -> UndoRecord:
    """Changes git and the files. Returns the note, with the point that this leads to."""
    if store := found.store:
        try:
            # Git is first: a repository within the checkout is in the way of its folder's removal.
            found.edited |= git_state.apply(store, found.git)
            restore.apply(store, found.files, found.folder_modes)
        except (GitError, OSError) as error:
            hint = f"Mend that, and `treadle undo {row.id}` finishes the work."
            raise UsageError(f"cannot restore a file: {error}", hint) from None
        found.git = {name: each for name, each in found.git.items() if name not in found.edited}
    if (worktree := worktree_of(home, row)) and worktree.ready:
        _restore_worktree(home, worktree, row.title, line, found, redo=note.redo)
    if not store:
        return note
    paths = [f"{store.top}/{intervals.unquoted(path)}" for path in note.paths]
    return replace(note, after=_point(home, row, store, paths))


def _restore_worktree(
    home: Path, worktree: Worktree, title: str, line: Timeline, found: Changes, *, redo: bool
) -> None:
    """Takes back what the runs did to a worktree's HEAD and branch, and commits what differs."""
    moves = join_consecutive((m.before, m.after) for run in found.runs for m in run.head_moves)
    wanted, left = (moves[-1][::-1] if redo else moves[-1]) if moves else ("", "")
    # Any other HEAD is the user's choice. An undo that was cut off may have left it on the branch.
    moves_head = bool(moves) and commits.stray_head(home, worktree.path) in (left, wanted, "")
    made = [each for run in found.runs for each in run.intervals]
    did = [line.undos[-1].did] if redo else made
    first = next((each for each in did if each and each.interval.before.commit), None)
    try:
        if moves_head:
            commits.move_head(worktree, "")
        if first and line.moved_by_others < first.seq:
            commits.reset_branch(worktree, line.commit, first.interval.before.commit)
        if moves_head and wanted:
            commits.move_head(worktree, wanted)
    except GitError as error:
        found.not_covered["HEAD"] = error.message
    # A merge commits what is left, and says so if it cannot.
    with suppress(GitError):
        commits.commit_all(worktree, f"{'Redo' if redo else 'Undo'}: {title}")


def _refuse_without_project(home: Path, row: SessionRow) -> None:
    worktree = None if row.parent else worktree_of(home, row)
    _refuse_if_gone((worktree and worktree.origin) or Path(row.settings.project))


def _refuse_if_gone(folder: Path) -> None:
    if not folder.is_dir():
        raise UsageError(
            f"{folder} is gone, so its files cannot be compared or restored",
            "If it was moved, put it back and try again.",
        )


async def _refuse_if_shared(runtime: Runtime, row: SessionRow) -> None:
    parent = await runtime.db.read(sessions.get, row.parent) if row.parent else None
    if parent and parent.settings.cwd == row.settings.cwd:
        raise UsageError(f"the changes of {row.id} count as its parent's", f"Name {parent.id}.")
