"""Removes a session, its children and all that they left in the home.

Only the log says which files are a session's, so they are written down first. Then one commit
removes the rows, and decides the matter: whoever finds the list of a session that is gone finishes
the work, and the list of one that is still there is void.
"""

import asyncio
import glob
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from treadle.cleanup import session_files
from treadle.cleanup.attempts import expendable_attempts
from treadle.cleanup.remove_files import SessionFiles, remove_session_files, typed_in
from treadle.core import events as ev
from treadle.core.content import Value
from treadle.core.errors import NotFound, SessionBusy, StoreError, UsageError
from treadle.jobs.client import KEY
from treadle.jobs.folder import sync
from treadle.kernel.process import kernel_folder
from treadle.loops import tables
from treadle.loops.definition import decode_loop
from treadle.runtime.runtime import Runtime
from treadle.sessions import steer
from treadle.sessions.lease import is_in_mid_undo
from treadle.store import findings, jobs, log, named_jobs, sessions, spend
from treadle.store.database import Tx
from treadle.store.sessions import SessionRow
from treadle.undo import intervals
from treadle.work import trial_id
from treadle.work.discard import is_discarded
from treadle.workspace import snapshots
from treadle.workspace.git import Git, GitError
from treadle.workspace.locks import locked_folder
from treadle.workspace.snapshots.store import possible_stores
from treadle.workspace.worktrees import kept
from treadle.workspace.worktrees.commits import holds_work, ignored_results
from treadle.workspace.worktrees.lifecycle import is_merged, remove_trial_worktree
from treadle.workspace.worktrees.worktree import Worktree
from treadle.worktrees.feature import worktree_for

FOLDER = "deleting"


class Plan(Value, frozen=True):
    # The root first.
    rows: list[SessionRow]
    traces: SessionFiles
    # What would be lost, for the user to agree to.
    unmerged: list[str]

    @property
    def loss(self) -> str:
        return f"deleting {self.rows[0].id} would drop {', and '.join(self.unmerged)}"

    @property
    def shown_by(self) -> str:
        """The command that shows what would be dropped."""
        id = self.rows[0].id
        is_in_attempt = any(f"{id}+{sessions.ATTEMPT}." in each for each in self.unmerged)
        return f"treadle {'attempts' if is_in_attempt else 'diff'} {id}"


class Deleted(Value, frozen=True):
    session: str
    children: list[str]
    # The unmerged work that went with it.
    dropped: list[str]


async def plan(runtime: Runtime, session: str) -> Plan:
    """Works out what would go, and changes nothing. Raises `UsageError` if it may not go."""
    planned = await runtime.db.read(_survey, runtime, session)
    # What is in an evaluation's copies is nobody's work.
    if planned.rows[0].kind == sessions.EVAL:
        return planned
    held = [Worktree.named(runtime.home, name) for name in planned.traces.worktrees]
    unwanted = [
        worktree_for(runtime.home, row.id)
        for row in planned.rows
        if await is_discarded(runtime, row)
    ]
    spare = [
        worktree_for(runtime.home, id) for id in await expendable_attempts(runtime, planned.rows)
    ]
    losses = (_unmerged(each, is_discarded=each in unwanted) for each in held if each not in spare)
    unmerged = await asyncio.to_thread(lambda: list(filter(None, losses)))
    unmerged += await asyncio.to_thread(_kept, worktree_for(runtime.home, planned.rows[0].id))
    if planned.rows[0].fleet:
        from treadle.cleanup.fleet import deleted

        unmerged += await deleted.losses(runtime, planned.rows[0].id)
    return replace(planned, unmerged=[*unmerged, *planned.unmerged])


async def delete(runtime: Runtime, planned: Plan, *, expired: bool = False) -> Deleted:
    """Carries out a plan. An `expired` session leaves its settled findings and shared files."""
    found = replace(planned.traces, thorough=not expired)
    for row in planned.rows:
        if row.settings.checkout and not row.held and row.kind != sessions.MERGE_TRIAL:
            await delete_trial(runtime, trial_id(row.id))
    if is_fleets := planned.rows[0].fleet:
        from treadle.cleanup.fleet import deleted

        await deleted.note_refs(runtime, planned.rows[0].id)
    async with _locked(runtime.home) as folder:
        note = folder / os.urandom(8).hex()
        await asyncio.to_thread(_write, note, found)
        try:
            await runtime.db.write(_delete_rows, runtime, planned, expired)
        except UsageError:
            note.unlink()
            raise
        await remove_session_files(runtime, found)
        note.unlink()
    root, *children = planned.rows
    if is_fleets:
        await deleted.remove_refs(runtime, only=root.id)
    return Deleted(root.id, [row.id for row in children], planned.unmerged)


async def delete_trial(runtime: Runtime, id: str) -> None:
    """Stops a merge's trial and deletes it. Nothing in its worktree is anybody's work."""
    if row := await runtime.db.read(sessions.get, id):
        if not row.finished:
            await steer.stop(runtime, id)
        await delete(runtime, await runtime.db.read(_survey, runtime, id), expired=True)
    # A crash can come between making the worktree and storing the session.
    if (worktree := worktree_for(runtime.home, id)).folder.exists():
        await asyncio.to_thread(remove_trial_worktree, worktree)


async def stop_merge(runtime: Runtime, session: str) -> None:
    """Ends the hooks and checks of a session's merge. A merge that is alive deletes its trial."""
    if (await runtime.db.read(sessions.find, session)).held:
        with suppress(NotFound):
            await steer.stop(runtime, trial_id(session))
    else:
        await delete_trial(runtime, trial_id(session))


async def finish_interrupted(runtime: Runtime) -> list[Deleted]:
    if not any((runtime.home / FOLDER).glob("*")):
        return []
    finished = []
    async with _locked(runtime.home) as folder:
        for note in sorted(folder.iterdir()):
            # One that is not whole was cut off before the commit.
            with suppress(msgspec.DecodeError):
                found = msgspec.json.decode(note.read_bytes(), type=SessionFiles)
                row = await runtime.db.read(sessions.get, found.sessions[0])
                if row is None or row.created != found.created:
                    await remove_session_files(runtime, found, id_is_taken=row is not None)
                    finished.append(Deleted(found.sessions[0], found.sessions[1:], []))
            note.unlink()
    return finished


@asynccontextmanager
async def _locked(home: Path) -> AsyncIterator[Path]:
    (folder := home / FOLDER).mkdir(mode=0o700, exist_ok=True)
    async with locked_folder(folder):
        yield folder


def _write(note: Path, found: SessionFiles) -> None:
    try:
        note.touch(0o600)
        note.write_bytes(msgspec.json.encode(found))
        for path in (note, note.parent, note.parent.parent):
            sync(str(path))
    except OSError as error:
        note.unlink(missing_ok=True)
        hint = "Nothing was deleted. If the disk is full, `treadle gc --older-than 0` makes room."
        raise StoreError(f"cannot write to {note.parent}: {error.strerror}", hint) from None


def _survey(tx: Tx, runtime: Runtime, session: str) -> Plan:
    root, job_client, home = sessions.find(tx, session), runtime.job_client, runtime.home.resolve()
    if root.parent:
        raise UsageError(f"{root.id} is a child session", f"It goes with its root, {root.root}.")
    rows = sorted(sessions.tree(tx, root.id), key=lambda row: row.depth)
    held = _worktrees(home, rows)
    _refuse_if_in_use(tx, runtime, rows, held)
    keys, inputs, typed = set[str](), set[str](), set[str]()
    stores = defaultdict[str, intervals.SnapshotRefs](lambda: intervals.SnapshotRefs(set(), set()))
    own_stores = {snapshots.store_at(home, each.path, each.path).path.name for each in held}
    for row in rows:
        keys |= session_files.job_keys(tx, job_client, row) | _jobs_about(tx, runtime, row.id)
        inputs |= session_files.input_ids(tx, row)
        for store, named in intervals.snapshot_refs(tx, home, row.id).items():
            stores[store.path.name].snapshots.update(named.snapshots)
            stores[store.path.name].git_states.update(named.git_states)
            if Worktree.around(home, store.top) in held:
                own_stores.add(store.path.name)
        for path in _possible_stores(tx, home, row):
            stores.setdefault(path.name, intervals.SnapshotRefs(set(), set()))
        said = session_files.own_events(tx, row.id, ["message"])
        typed.update(each.text for each in said if isinstance(each, ev.Message))
    found = SessionFiles(
        sessions=[row.id for row in rows],
        created=root.created,
        jobs=sorted(filter(KEY.fullmatch, keys)),
        kernels=[kernel_folder(job_client, row).name for row in rows],
        intent_lists=[session_files.intent_list(job_client, row).name for row in rows],
        own_stores=sorted(own_stores),
        inputs=sorted(inputs),
        stores=dict(stores),
        worktrees=[each.folder.name for each in held],
        typed=typed_in(home, typed),
    )
    undoing = [row.id for row in rows if is_in_mid_undo(tx, row.id)]
    return Plan(rows, found, [f"the undo of {id} that was cut off" for id in undoing])


def _possible_stores(tx: Tx, home: Path, row: SessionRow) -> set[Path]:
    """Finds the snapshot stores of all its folders. A move leaves one that no log names."""
    changes = session_files.own_events(tx, row.id, ["run_started", "settings_changed"])
    logged = (each for each in changes if isinstance(each, ev.RunStarted | ev.SettingsChanged))
    folders = {Path(row.settings.cwd), *(Path(each.settings.cwd) for each in logged)}
    stores = (store for folder in folders for store in possible_stores(home, folder))
    return {store.path for store in stores if store.path.exists()}


def _worktrees(home: Path, rows: Sequence[SessionRow]) -> list[Worktree]:
    """Finds its worktrees, a child's before its origin. A worker's clone has an @."""
    own = worktree_for(home, rows[0].id).folder
    others = own.parent.glob(f"{glob.escape(own.name)}[+@~]*")
    folders = sorted([*others, own], key=lambda folder: -len(folder.name))
    return [Worktree(folder) for folder in folders if folder.exists()]


def _jobs_about(tx: Tx, runtime: Runtime, session: str) -> set[str]:
    """Finds the keys of the pre-checks that led to its runs, and of their notifications."""
    asked = session_files.own_events(tx, session, ["question"])
    items = [each.id for each in asked if isinstance(each, ev.Question)]
    items += (each.id for each in findings.select(tx, "WHERE session = ?", session))
    keys = {f"notify-{id}" for id in items}
    for firing in tables.select_firings(tx, "WHERE session = ?", session):
        keys.add(firing.id)
        keys.update(job.name for job in runtime.job_client.folder.glob(f"{firing.id}-*"))
    return keys


def _refuse_if_in_use(
    tx: Tx, runtime: Runtime, rows: Sequence[SessionRow], held: Sequence[Worktree]
) -> None:
    root, ids = rows[0], {row.id for row in rows}
    carried_on = root.fleet or (root.detached and root.status == "interrupted")
    waits = root.status == "queued" or (carried_on and not root.finished and not root.obstacle)
    if any(row.held for row in rows) or (
        (waits or _runs_a_command(tx, runtime, rows)) and not _is_damaged(tx, rows)
    ):
        raise SessionBusy(
            f"session {root.id} is at work",
            f"Let it finish, or end it with `treadle stop {root.id}`.",
        )
    for loop in tables.select_loops(tx):
        with suppress(StoreError, msgspec.DecodeError):
            if (name := decode_loop(loop).session) and _means(tx, name, root.id):
                hint = f"Remove it first, with `treadle loop remove {loop.name}`."
                raise UsageError(f"the loop {loop.name} runs in session {root.id}", hint)
    folders = tuple(f"{each.folder}/" for each in held)
    for row in sessions.select(tx, "") if held else ():
        paths = (row.settings.cwd, row.settings.project)
        if row.id not in ids and any(path.startswith(folders) for path in paths):
            hint = f"Delete {row.root} first."
            raise UsageError(f"session {row.id} works in the worktree of {root.id}", hint)


def _means(tx: Tx, name: str, id: str) -> bool:
    with suppress(NotFound, UsageError):
        return sessions.find(tx, name).id == id
    return False


def _runs_a_command(tx: Tx, runtime: Runtime, rows: Sequence[SessionRow]) -> bool:
    """Whether a command of theirs runs. An idle kernel or a sandbox's holder is none."""
    keys = {job.started.key for job in jobs.under(tx, rows[0].id) if job.outcome is None}
    for row in (row for row in rows if not row.finished):
        keys |= session_files.job_keys(tx, runtime.job_client, row)
    return session_files.has_running_command(runtime.job_client, keys)


def _is_damaged(tx: Tx, rows: Sequence[SessionRow]) -> bool:
    """Whether a log cannot be read. Nothing can stop such a session, so deleting ends its jobs."""
    try:
        for row in rows:
            log.load(tx, row.id)
    except StoreError:
        return True
    return False


def _unmerged(worktree: Worktree, *, is_discarded: bool) -> str:
    if not ((worktree.folder / "ready").exists() or "@" in worktree.folder.name):
        return ""
    try:
        with worktree.git(worktree.origin) as origin:
            if worktree.path.exists() and holds_work(worktree, origin):
                return f"the uncommitted work in {worktree.path}"
        results = ignored_results(worktree) if worktree.path.exists() else []
    except (GitError, OSError):
        return f"whatever is in {worktree.path}, which git cannot read"
    if worktree.origin and (is_discarded or is_merged(worktree)) and _is_on_its_branch(worktree):
        return f"the ignored files in {worktree.path}, such as {results[0]}" if results else ""
    return f"the unmerged commits in {worktree.path}"


def _kept(worktree: Worktree) -> list[str]:
    with suppress(GitError, OSError):
        if worktree.origin:
            git = Git(worktree.origin)
            refs = [at for at in kept.refs_of(git, worktree) if not kept.is_on_a_branch(git, at)]
            return [f"the commits that only {ref} has" for ref in refs]
    return []


def _is_on_its_branch(worktree: Worktree) -> bool:
    """Whether the worktree is on its own branch, the only one that a merge has looked at."""
    with suppress(GitError, OSError), worktree.git() as git:
        return git.current_branch() == worktree.branch
    return not worktree.path.exists()


def _delete_rows(tx: Tx, runtime: Runtime, planned: Plan, expired: bool) -> None:
    root = planned.rows[0]
    now = sessions.tree(tx, root.id)
    if {(row.id, row.seq, row.held) for row in now} != {(r.id, r.seq, False) for r in planned.rows}:
        raise UsageError(f"session {root.id} has changed meanwhile", "Nothing was deleted.")
    # What its last request may have cost counts against the day too.
    spend.settle_orphans(tx, root.settings.budget)
    if not root.finished:
        # Its loop and its manager's queue wait for an ending.
        runtime.lifecycle.on_ending(tx, replace(root, status="stopped", text="It was deleted."))
    for key in planned.traces.jobs:
        named_jobs.forget(tx, named_jobs.NO_SESSION, key)
    for row in now:
        if not expired:
            tx.run("DELETE FROM findings WHERE session = ? AND loop != ''", row.id)
        tx.run("UPDATE findings SET reason = '' WHERE state = 'claimed' AND reason = ?", row.id)
        tx.run("UPDATE managed SET manager = '' WHERE manager = ?", row.id)
        log.delete(tx, row.id)
    tx.ring()
