"""Takes a session onto this machine: its workspace first, and then its lease."""

from pathlib import Path

from msgspec.structs import replace

from treadle.attempts import results_of, runs_attempts
from treadle.clones import OTHER_START, WORKSPACE, Workspace
from treadle.clones.arrival import make_checkout
from treadle.clones.sources import Source
from treadle.core import events as ev
from treadle.core.content import Value
from treadle.core.errors import SessionBusy, UsageError
from treadle.core.keys import Note
from treadle.core.mail import Stop
from treadle.core.next_action import OUTAGE
from treadle.core.state import MOVED
from treadle.fleet import obstacles
from treadle.fleet.relatives import PARKED, requeue
from treadle.fleet.workspace_sync import is_out_of_reach
from treadle.runtime import outages
from treadle.runtime.child_runs import STUCK
from treadle.runtime.driver import Driver
from treadle.runtime.runtime import Runtime
from treadle.sessions.lease import append
from treadle.sessions.resume import needs_resume, resume_detached
from treadle.store import alerts, log, mailbox, sessions, units
from treadle.store.database import Tx
from treadle.store.sessions import ATTEMPT, EVAL, TEAM, Lease, SessionRow
from treadle.teams import fleet_files
from treadle.workspace.git import GitError


class RemoteOutage(Value, frozen=True):
    at: float
    # The note's own position in the log.
    seq: int


REMOTE_DOWN = Note[RemoteOutage]("fleet.remote_down")


async def take_over(runtime: Runtime, id: str) -> Driver | None:
    """Fetches the session's workspace if need be, and drives the session here.

    None means that there is nothing to do here. `SessionBusy` means: look again.
    """
    if not (row := await runtime.db.read(needs_resume, id)):
        return None
    workspace, settings = Workspace.of(row.settings), row.settings
    closing = source = None
    try:
        if not workspace.is_in(runtime):
            can_move = not workspace.home or await runtime.db.read(_can_move, row)
            # A root that is stopped still owes its branch. A child owes nothing.
            if (row.parent or not can_move) and await runtime.db.read(_is_to_stop, row):
                closing = ev.Closing("stopped")
            elif can_move:
                settings, source = await make_checkout(runtime, row)
            else:
                reason = "it has worktrees on another machine, and waits for a worker there"
                # An evaluation makes such a run again by itself.
                await runtime.db.write(obstacles.record, id, reason, is_urgent=row.kind != EVAL)
                return None
        environment = runtime.environment(None if closing else Path(settings.cwd))
    except UsageError as error:
        if isinstance(error, GitError) and await _wait_for_remote(runtime, row, error):
            raise
        environment, closing = (
            runtime.environment(None),
            ev.Closing("failed", str(error), resumable=True),
        )

    def record_arrival(tx: Tx, lease: Lease, found: SessionRow) -> None:
        if found.seq != row.seq:
            raise SessionBusy(f"session {id} went on while its workspace was being fetched")
        if row.parent:
            _record_going_on(tx, lease, row)
        if settings is not row.settings:
            _record_move(tx, lease, workspace, Workspace.of(settings), settings.cwd)
        if source and source.notice:
            _record_other_start(tx, lease, source)
        if closing:
            log.append(tx, lease, [environment.clean(closing)])

    return await resume_detached(runtime, row, environment, record_arrival)


def _record_going_on(tx: Tx, lease: Lease, child: SessionRow) -> None:
    """Marks a parked child that is taken up as queued, and likewise those that wait for it."""
    if child.status in PARKED:
        log.append(tx, lease, [ev.Parked("queued")])
        for id in units.ancestors_of(child.id):
            requeue(tx, id, ["waiting"])
    obstacles.clear_root(tx, child.root)


def _record_other_start(tx: Tx, lease: Lease, source: Source) -> None:
    events: list[ev.Event] = [OTHER_START.event(source.commit, source.notice)]
    # Nothing may come between a call and its result.
    if not log.load(tx, lease.session).calls:
        events.append(ev.Message(source.notice, source="runtime", needs_reply=False))
    log.append(tx, lease, events)


def _is_to_stop(tx: Tx, row: SessionRow) -> bool:
    pending = (item.body for item in mailbox.pending(tx, row.id))
    is_told = any(isinstance(body, Stop) and body.run == row.run for body in pending)
    return not row.finished and (is_told or units.is_stopping(tx, row.id))


async def _wait_for_remote(runtime: Runtime, row: SessionRow, error: GitError) -> bool:
    """Records that the remote is only out of reach, if so, and says whether to wait for it.

    The relay then has the session tried again.
    """
    said = runtime.environment(None).clean_text(error.message)
    if not is_out_of_reach(error) or await runtime.db.read(_is_to_stop, row):
        return False
    since = REMOTE_DOWN.get(await runtime.db.read(log.load, row.id))
    now = outages.clock.now()
    # Any later event shows that a worker has had the session since, so this is another outage.
    if not since or since.seq != row.seq:
        await runtime.db.write(_record_outage, row.id, now, said)
        return True
    if now - since.at >= outages.ALERT_SECONDS:
        text = f"The run is waiting for its git remote, and goes on when that is back: {said}"
        await runtime.db.write(alerts.file, row.root, "obstacle", text)
    return now - since.at < outages.UNATTENDED_SECONDS


def _record_outage(tx: Tx, id: str, now: float, reason: str) -> None:
    if not (row := sessions.find(tx, id)).finished:
        append(tx, id, ev.Parked("queued"), *([STUCK.event(OUTAGE)] if row.parent else []))
    outage = RemoteOutage(now, sessions.find(tx, id).seq + 1)
    append(tx, id, REMOTE_DOWN.event(outage, f"waiting for the git remote: {reason}"))


def _can_move(tx: Tx, row: SessionRow) -> bool:
    """Whether another machine can go on with the session.

    Only its own checkout is pushed, and not the worktrees that were made from it.
    """
    top = Workspace.of(row.settings).top
    members = [sessions.find(tx, id) for id in units.members(tx, row.id)[1:]]
    apart = [each for each in members if not Path(each.settings.cwd).is_relative_to(top)]
    # The commits of such attempts stay in that checkout, until one of them is adopted.
    has_attempts = any(each.kind == ATTEMPT for each in apart)
    if has_attempts and runs_attempts(row.settings) and results_of(log.load(tx, row.id)):
        return False
    if row.kind == TEAM and not fleet_files.can_move(tx, row.id):
        return False
    return all(each.finished for each in apart)


def _record_move(tx: Tx, lease: Lease, old: Workspace, new: Workspace, cwd: str) -> None:
    own, *members = (sessions.find(tx, id) for id in units.members(tx, lease.session))
    moved = WORKSPACE.set(replace(own.settings, cwd=cwd), new)
    state = log.load(tx, own.id)
    # A first clone is no move, unless the session has brought what it knows of files.
    reason = MOVED if new.former or state.seen or state.changed else ""
    log.append_after_gap(tx, lease, [ev.SettingsChanged(moved, reason)])
    for member in members:
        was = Path(member.settings.cwd)
        for top in filter(was.is_relative_to, {old.top, *old.former}):
            moved = replace(member.settings, cwd=str(new.top / was.relative_to(top)))
            append(tx, member.id, ev.SettingsChanged(moved, MOVED))
