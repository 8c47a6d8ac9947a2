"""Finds what sessions have in the home, by their logs, and which of it they still need."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from treadle.core import events as ev
from treadle.core.errors import StoreError
from treadle.jobs.client import JobClient, copy_key
from treadle.jobs.sandbox.cache_layers import POINTER
from treadle.jobs.sandbox.session_resources import SessionResources
from treadle.kernel import ANNOUNCED_INPUT, INPUT, KERNEL
from treadle.kernel.process import kernel_folder
from treadle.loops.tables import unstarted_firings
from treadle.runtime import restored_store
from treadle.sessions.lease import is_in_mid_undo
from treadle.store import jobs, log, named_jobs, sessions
from treadle.store.database import Tx
from treadle.store.events import select_events
from treadle.store.sessions import SessionRow
from treadle.undo import intervals
from treadle.workspace.snapshots import Snapshot

# A feature keeps the keys of its jobs in its notes, in a form of its own.
_KEY_IN_NOTE = re.compile(r'"((?:after-)?[0-9a-f]{32}|kernel-[0-9a-f]{24})"')
_HOLDER_KEY = re.compile(r"(sandbox|overlays)-[0-9a-f]{24}")
# A file system's clock can be this far behind the log's.
CLOCK_SLACK_SECONDS = 2.0
# A runner stores a snapshot or an input, and names it in the log within this time.
UNNAMED_SECONDS = 3600.0
_TREE = re.compile(r"\b[0-9a-f]{40}\b")


def keys_in(note: object) -> set[str]:
    return set(_KEY_IN_NOTE.findall(msgspec.json.encode(note).decode()))


def own_events(tx: Tx, session: str, types: Iterable[str]) -> list[ev.Event]:
    """Reads a session's events, without those that a fork has copied from its origin."""
    found: list[ev.Event] = []
    for record in select_events(tx, session, ("forked", *types), ()):
        if isinstance(record.event, ev.Forked):
            found.clear()
        else:
            found.append(record.event)
    return found


def job_keys(tx: Tx, job_client: JobClient, row: SessionRow) -> set[str]:
    keys = named_jobs.of(tx, row.id)
    keys.update(each.key for each in restored_store.read_list(intent_list(job_client, row)))
    for event in own_events(tx, row.id, ("intent", "noted")):
        if isinstance(event, ev.Intent):
            keys.add(event.key)
        elif isinstance(event, ev.Noted) and isinstance(event.value, dict):
            keys |= keys_in(event.value.get("key"))
    return keys | {copy for copy in map(copy_key, keys) if (job_client.folder / copy).exists()}


def has_running_command(job_client: JobClient, keys: Iterable[str]) -> bool:
    """Whether one of these jobs is a command that runs. A kernel or a sandbox's holder is none."""
    commands = (key for key in keys if re.fullmatch(r"(after-)?[0-9a-f]{32}", key))
    return any(not job_client.job(key).state().gone for key in commands)


def kernel_key(tx: Tx, session: str) -> str | None:
    """Returns the job key of its latest kernel."""
    notes = [record.event for record in select_events(tx, session, (), [KERNEL.name])]
    return next(iter(keys_in(getattr(notes[-1], "value", None))), None) if notes else None


def input_ids(tx: Tx, row: SessionRow) -> set[str]:
    notes = (record.event for record in select_events(tx, row.id, (), [ANNOUNCED_INPUT.name]))
    given = [getattr(note, "value", None) for note in notes]
    given.append(row.settings.options.get(INPUT.name))
    ids = {str(each.get("id")) for each in given if isinstance(each, dict)}
    return {id for id in ids if re.fullmatch(r"[0-9a-f]{64}", id)}


def intent_list(job_client: JobClient, row: SessionRow) -> Path:
    return restored_store.list_path(job_client.folder, row.id, row.created)


def sandbox_folder(job_client: JobClient, session: str) -> Path:
    return SessionResources(job_client.folder.parent, session, job_client).temp.parent


def holder_keys(sandbox: Path) -> Iterator[str]:
    """Yields the keys of the jobs that hold a session's network and its cache layers."""
    # Commands write the temporary folder, so a link there is theirs.
    layers = (link for link in sandbox.glob(f"*/{POINTER}") if link.parent.name != "tmp")
    for link in (sandbox / "holder", *layers):
        with suppress(OSError):
            if _HOLDER_KEY.fullmatch(key := os.readlink(link)):
                yield key


@dataclass
class Needs:
    """What the sessions of a home still rely on, however old it is."""

    # The keys of jobs.
    keys: set[str] = field(default_factory=set)
    # When the earliest unfinished run began. No log names its hooks' jobs.
    since: float = float("inf")
    # From when on a runner may have stored what it has yet to name.
    unnamed_since: float = float("inf")
    snapshots: set[Snapshot] = field(default_factory=set)
    git_states: set[str] = field(default_factory=set)
    # The files and folders that belong to sessions, each with the reason why it stays, or "" if
    # that is only its session's age.
    paths: dict[Path, str] = field(default_factory=dict)
    # For each session whose snapshots stay, the reason.
    undoable: dict[str, str] = field(default_factory=dict)
    damaged: dict[str, str] = field(default_factory=dict)

    def keep_path(self, row: SessionRow, path: Path, reason: str) -> None:
        """Adds a session's path, if it exists or a runner may be about to make it. Most do not."""
        if row.held or os.path.lexists(path):
            self.paths[path] = reason

    def keep_snapshots(self, tx: Tx, home: Path, session: str) -> bool:
        """Adds a session's snapshots, and returns whether it has any."""
        named = intervals.snapshot_refs(tx, home, session).values()
        for each in named:
            self.snapshots |= each.snapshots
            self.git_states |= each.git_states
        return bool(named)


def can_go_on(row: SessionRow) -> bool:
    return row.held or (row.resumable and not row.parent) or not row.finished


def find_needs(tx: Tx, job_client: JobClient, before: float) -> Needs:
    """Finds what must stay, also of any session used since `before`. With 0, each keeps all."""
    needs = Needs()
    home = job_client.folder.parent.resolve()
    rows = sessions.select(tx, "WHERE kind != ? OR holder IS NOT NULL", sessions.CONSULT)
    open_jobs = jobs.all_open(tx)
    needs.keys.update(job.started.key for job in open_jobs)
    needs.keys.update(firing.id for firing in unstarted_firings(tx))
    reasons = {row.root: _why(row) for row in reversed(rows) if can_go_on(row)}
    busy = {row.root for row in rows if row.held or not row.finished}
    busy.update(sessions.root_of(job.session) for job in open_jobs)
    recent = {row.root for row in rows if row.updated >= before}
    for row in rows:
        reason = reasons.get(row.root, "")
        # A backup of any age can be restored.
        needs.keep_path(row, intent_list(job_client, row).resolve(), "")
        if reason or row.root in recent:
            needs.paths[kernel_folder(job_client, row)] = reason
            needs.keep_path(row, home / "originals" / row.root, reason)
        if row.root in busy or row.root in recent:
            needs.keep_path(
                row, sandbox_folder(job_client, row.id), reason if row.root in busy else ""
            )
        try:
            _add_logged(tx, job_client, needs, row, reason, before)
            if can_go_on(row):
                _add_state(tx, needs, row)
        except (StoreError, msgspec.ValidationError) as error:
            needs.damaged[row.id] = getattr(error, "message", str(error))
            needs.keys |= job_keys(tx, job_client, row) if can_go_on(row) else set()
            if reason or row.root in recent:
                with suppress(StoreError, msgspec.ValidationError):
                    needs.keep_snapshots(tx, home, row.id)
    return needs


def _why(row: SessionRow) -> str:
    if row.finished and row.resumable:
        return f"session {row.root} failed and can be resumed; `treadle delete` frees it"
    return f"session {row.root} has an unfinished run"


def _add_logged(
    tx: Tx, job_client: JobClient, needs: Needs, row: SessionRow, reason: str, before: float
) -> None:
    home, kernel = job_client.folder.parent.resolve(), kernel_folder(job_client, row)
    key = kernel_key(tx, row.id) if kernel.exists() else None
    if key and not job_client.job(key).state().gone:
        needs.paths[kernel] = f"the kernel of session {row.id} still runs"
    if kernel in needs.paths and (home / "inputs").exists():
        for path in (home / "inputs" / id for id in input_ids(tx, row)):
            needs.paths[path] = needs.paths.get(path) or needs.paths[kernel]
    if is_in_mid_undo(tx, row.id):
        reason = f"an undo of session {row.id} was cut off; `treadle undo {row.id}` finishes it"
    # A run that was parked for weeks has only just ended, and can be undone as a whole.
    lasted = row.updated >= before and _began(tx, row) < before
    if (reason or lasted or before <= 0) and needs.keep_snapshots(tx, home, row.id) and reason:
        needs.undoable[row.root] = reason


def _add_state(tx: Tx, needs: Needs, row: SessionRow) -> None:
    if row.held:
        needs.unnamed_since = time.time() - UNNAMED_SECONDS
    if row.held or not row.finished:
        needs.since = min(needs.since, _began(tx, row) - CLOCK_SLACK_SECONDS)
    state = log.load(tx, row.id)
    needs.keys |= keys_in(state.notes)
    needs.keys.update(call.intent.key for call in state.calls.values() if call.intent)
    # A goal compares the trees of its rounds.
    trees = _TREE.findall(msgspec.json.encode(state.notes).decode())
    needs.snapshots.update(Snapshot(tree, "") for tree in trees)


def _began(tx: Tx, row: SessionRow) -> float:
    """Returns when the run began, or the session if it goes on after a provider's failure."""
    first = log.read(tx, row.id, row.run_seq - 1, 1)
    return first[0].at if first and not getattr(first[0].event, "continues", 0) else row.created
