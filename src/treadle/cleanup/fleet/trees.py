"""Reads what the store says of a fleet session and its descendants."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from treadle.attempts import ATTEMPT_RESULTS
from treadle.cleanup.fleet.rules import SessionFacts, SweepOptions
from treadle.cleanup.session_files import can_go_on
from treadle.clones import SNAPSHOT, WORKSPACE, PushedSnapshot, Workspace, has_own_workspace
from treadle.core import events as ev
from treadle.core.content import Value
from treadle.core.errors import SessionBusy
from treadle.sessions.resume import needs_resume
from treadle.store import sessions
from treadle.store.database import Tx
from treadle.store.events import select_events
from treadle.store.sessions import SessionRow
from treadle.teams import events, members, task
from treadle.work import DISPOSAL

NO_AGE = SweepOptions(float("inf"))
_COMMIT = re.compile(r"\b[0-9a-f]{40}(?:[0-9a-f]{24})?\b")


class Tree(Value, frozen=True):
    # The root first.
    rows: list[SessionRow]
    # For each session with a workspace of its own.
    standings: dict[str, SessionFacts]
    # The commits that a team's log names, and for each that a step still needs, its worker.
    commits: dict[str, str | None]

    def owner(self, id: str) -> SessionRow:
        """Returns the nearest with a workspace at or above that id, which need be no session's."""
        owners = (row for row in reversed(self.rows) if row.id in self.standings)
        return next(row for row in owners if sessions.within(id, row.id))

    def working_in(self, owner: str) -> list[SessionRow]:
        """Returns the sessions that work in that one's clone, itself first."""
        below = [id for id in self.standings if id != owner and sessions.within(id, owner)]
        rows = (row for row in self.rows if sessions.within(row.id, owner))
        return [row for row in rows if not any(sessions.within(row.id, id) for id in below)]


class WorkspaceHistory(Value, frozen=True):
    """All that a session's log says of its workspace, the oldest first."""

    snapshots: list[PushedSnapshot]
    # Each with the time when it was recorded.
    workspaces: list[tuple[float, Workspace]]

    def latest(self, workspace: Workspace) -> PushedSnapshot | None:
        return next((s for s in self.snapshots[-1:] if s.restarts == workspace.restarts), None)


def read_tree(tx: Tx, root: str, options: SweepOptions = NO_AGE) -> Tree | None:
    """Reads a fleet session with its descendants, or returns None if the store has none."""
    rows = sorted(sessions.tree(tx, root), key=lambda row: row.depth)
    if not (rows and has_own_workspace(rows[0])):
        return None
    busy = {row.id for row in rows if _is_at_work(tx, row)}
    before = time.time() - options.older_than
    is_idle = not busy and not any(can_go_on(row) or row.updated >= before for row in rows)
    whole = SessionFacts(
        root,
        tree_at_work=bool(busy),
        discarded=_is_discarded(tx, rows[0]),
        old=is_idle and (rows[0].status == "completed" or not options.automatic),
    )
    merged, commits = _read_steps(tx, root) if rows[0].kind == sessions.TEAM else ([], {})
    merged += _winners(tx, rows)
    tree = Tree(rows, {row.id: whole for row in rows if has_own_workspace(row)}, commits)
    for row in filter(has_own_workspace, rows):
        tree.standings[row.id] = replace(
            whole,
            id=row.id,
            # No diff has shown the work of any other, such as a step that was never merged.
            discarded=whole.discarded
            and (not row.parent or (row.parent, row.kind) == (root, sessions.ATTEMPT)),
            at_work=any(each.id in busy for each in tree.working_in(row.id)),
            spent=row.kind == sessions.JUDGE
            or (rows[0].kind == sessions.EVAL and not busy)
            or any(sessions.within(row.id, id) for id in merged),
        )
    return tree


def read_workspace_history(tx: Tx, id: str) -> WorkspaceHistory:
    history = WorkspaceHistory([], [])
    for record in select_events(tx, id, ["run_started", "settings_changed"], [SNAPSHOT.name]):
        match record.event:
            case ev.Noted(value=value) if snapshot := SNAPSHOT.decode(value):
                history.snapshots.append(snapshot)
            case ev.RunStarted(settings=settings) | ev.SettingsChanged(settings=settings):
                if workspace := WORKSPACE.get(settings):
                    history.workspaces.append((record.at, workspace))
    return history


def _is_at_work(tx: Tx, row: SessionRow) -> bool:
    with suppress(SessionBusy):
        return row.held or not row.finished or bool(not row.parent and needs_resume(tx, row.id))
    return True


def _is_discarded(tx: Tx, root: SessionRow) -> bool:
    """Whether its work was discarded since its latest run began."""
    notes = select_events(tx, root.id, (), [DISPOSAL.name], after=root.run_seq)
    disposals = (DISPOSAL.decode(getattr(each.event, "value", None)) for each in notes[-1:])
    return any(each and each.state == "discarded" for each in disposals)


def _winners(tx: Tx, rows: list[SessionRow]) -> Iterator[str]:
    """Yields the attempts whose work a completed session has made its own."""
    parents = {row.parent for row in rows if row.kind == sessions.ATTEMPT}
    for row in (row for row in rows if row.id in parents and row.status == "completed"):
        for record in select_events(tx, row.id, (), [ATTEMPT_RESULTS.name]):
            results = ATTEMPT_RESULTS.decode(getattr(record.event, "value", None))
            if results and results.winner:
                yield results.numbered(results.winner).session


def _read_steps(tx: Tx, root: str) -> tuple[list[str], dict[str, str | None]]:
    """Returns the workers whose steps are merged, and the task's `commits`."""
    records = select_events(tx, root, (), [events.TASK_EVENT.name])
    named = _COMMIT.findall(" ".join(str(getattr(each.event, "value", "")) for each in records))
    merged, commits = [], dict[str, str | None].fromkeys(named)
    for each in task.load(tx, root).steps.values():
        worker = members.session_of(root, members.worker_of(each.step.id))
        if each.stage == "done":
            merged.append(worker)
        else:
            commits |= dict.fromkeys(_COMMIT.findall(repr(each)), worker)
    return merged, commits
