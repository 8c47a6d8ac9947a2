"""What the sessions of a home still rely on, however old it is."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from treadle.cleanup import session_files
from treadle.core.errors import StoreError
from treadle.jobs.client import Keepers
from treadle.kernel.process import folder_in
from treadle.store import firings, jobs, log, milestones, sessions
from treadle.store.database import Tx
from treadle.store.sessions import SessionRow
from treadle.undo import intervals
from treadle.workspace.snapshots import Snapshot

# A file system's clock can be this far behind the log's.
CLOCK_SLACK_SECONDS = 2.0
# A runner stores a snapshot or an input, and names it in the log within this time.
UNNAMED_SECONDS = 3600.0
_TREE = re.compile(r"\b[0-9a-f]{40}\b")


@dataclass
class Needs:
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

    def keep_snapshots(self, tx: Tx, home: Path, session: str) -> bool:
        """Whether it has any."""
        named = intervals.named_by(tx, home, session).values()
        for each in named:
            self.snapshots |= each.snapshots
            self.git_states |= each.git_states
        return bool(named)


def can_go_on(row: SessionRow) -> bool:
    return row.held or (row.resumable and not row.parent) or not row.finished


def undoing(tx: Tx, row: SessionRow) -> bool:
    """Whether an undo of it was cut off."""
    # No run starts until it is finished, so most logs need not be searched.
    with suppress(StoreError):
        if any(last.type == "run_ended" for last in log.read(tx, row.id, row.seq - 1, 1)):
            return False
    notes = milestones.select(tx, row.id, (), [intervals.UNDOING])
    return bool(notes and getattr(notes[-1].event, "value", None))


def read(tx: Tx, keepers: Keepers, before: float) -> Needs:
    """A session that was used since `before` keeps its belongings too. With 0, each keeps all."""
    needs = Needs()
    rows = sessions.select(tx, "WHERE kind != ? OR holder IS NOT NULL", sessions.CONSULT)
    open_jobs = jobs.all_open(tx)
    needs.keys.update(job.started.key for job in open_jobs)
    needs.keys.update(firing.id for firing in firings.unstarted(tx))
    reasons = {row.root: _why(row) for row in reversed(rows) if can_go_on(row)}
    busy = {row.root for row in rows if row.held or not row.finished}
    busy.update(sessions.root_of(job.session) for job in open_jobs)
    recent = {row.root for row in rows if row.updated >= before}
    for row in rows:
        reason = reasons.get(row.root, "")
        # A backup of any age can be restored.
        needs.paths[session_files.intent_list(keepers, row).resolve()] = ""
        if reason or row.root in recent:
            needs.paths |= dict.fromkeys(_folders(keepers, row), reason)
        if row.root in busy or row.root in recent:
            sandbox = session_files.sandbox_folder(keepers, row.id)
            needs.paths[sandbox] = reason if row.root in busy else ""
        try:
            _add_logged(tx, keepers, needs, row, reason, before)
            if can_go_on(row):
                _add_state(tx, needs, row)
        except (StoreError, msgspec.ValidationError) as error:
            needs.damaged[row.id] = getattr(error, "message", str(error))
            needs.keys |= session_files.job_keys(tx, keepers, row) if can_go_on(row) else set()
            if reason or row.root in recent:
                with suppress(StoreError, msgspec.ValidationError):
                    needs.keep_snapshots(tx, keepers.folder.parent.resolve(), row.id)
    return needs


def _why(row: SessionRow) -> str:
    if row.finished and row.resumable:
        return f"session {row.root} failed and can be resumed; `treadle delete` frees it"
    return f"session {row.root} has an unfinished run"


def _folders(keepers: Keepers, row: SessionRow) -> list[Path]:
    originals = keepers.folder.parent.resolve() / "originals" / row.root
    return [folder_in(keepers, row), originals]


def _add_logged(
    tx: Tx, keepers: Keepers, needs: Needs, row: SessionRow, reason: str, before: float
) -> None:
    home, kernel = keepers.folder.parent.resolve(), folder_in(keepers, row)
    key = session_files.kernel_key(tx, row.id) if kernel.exists() else None
    if key and not keepers.job(key).state().gone:
        needs.paths[kernel] = f"the kernel of session {row.id} still runs"
    if kernel in needs.paths and (home / "inputs").exists():
        ids = session_files.input_ids(tx, row)
        for path in (home / "inputs" / id for id in ids):
            needs.paths[path] = needs.paths.get(path) or needs.paths[kernel]
    if undoing(tx, row):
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
    needs.keys |= session_files.keys_in(state.notes)
    needs.keys.update(call.intent.key for call in state.calls.values() if call.intent)
    # A goal compares the trees of its rounds.
    trees = _TREE.findall(msgspec.json.encode(state.notes).decode())
    needs.snapshots.update(Snapshot(tree, "") for tree in trees)


def _began(tx: Tx, row: SessionRow) -> float:
    """A run that goes on after a provider's failure relies on the one before it."""
    first = log.read(tx, row.id, row.run_seq - 1, 1)
    return first[0].at if first and not getattr(first[0].event, "continues", 0) else row.created
