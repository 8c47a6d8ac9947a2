"""Tells Temporal of the sessions that the store says have work.

Every worker does this, and a workflow's id is its session's, so saying it twice changes nothing.
A submitter only writes to the store, so there is no moment at which its death loses a run.
"""

import asyncio
import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError

from treadle.clones import Workspace
from treadle.core.errors import TreadleError
from treadle.fleet.relatives import StoredRelatives
from treadle.fleet.workflow import TASK_PATIENCE, SessionWorkflow, WorkflowInput, named_queue
from treadle.runtime.runtime import Runtime
from treadle.store import sessions, units
from treadle.store.database import Tx
from treadle.util.backoff import next_wait

# A holder that dies commits nothing, so the store is also read when nothing has changed.
POLL_SECONDS = 1.0
# A busy fleet's store changes all the time. A child that starts on this worker cuts the rest short.
REST_SECONDS = 0.2
# A session that still has work is told of again, at intervals that double between these.
FIRST_REPEAT_SECONDS = 2.0
LAST_REPEAT_SECONDS = 60.0
# A backlog waits in the store, where it delays no take-over.
MAX_NEW_AT_ONCE = 4
CALL_PATIENCE = timedelta(seconds=5)
# A submitter takes the lease once, and gives it up.
SUBMITTED_EPOCH = 2

logger = logging.getLogger(__name__)


class _Relayed(NamedTuple):
    # What it was told for. When any of these changes, that is news.
    mail: list[int]
    run: int
    is_fresh: bool
    again_at: float
    pause: float


async def keep_relaying(runtime: Runtime, client: Client) -> None:
    """Starts a workflow for each session that has work, until it is cancelled."""
    told: dict[str, _Relayed] = {}
    urgent = runtime.shared(StoredRelatives).child_is_due
    while True:
        # It listens before we look, so a change during the look is not missed.
        changed = asyncio.create_task(runtime.store_changed.wait(POLL_SECONDS))
        try:
            urgent.clear()
            try:
                await _relay(runtime, client, told)
            except (TreadleError, RPCError) as error:
                logger.warning("cannot relay", extra={"reason": str(error)})
            with suppress(TimeoutError):
                await asyncio.wait_for(urgent.wait(), REST_SECONDS)
            if not urgent.is_set():
                await changed
        finally:
            changed.cancel()


async def _relay(runtime: Runtime, client: Client, told: dict[str, _Relayed]) -> None:
    due, runs, fresh = await runtime.db.read(_look)
    for id, last in list(told.items()):
        if (due.get(id), runs.get(id), id in fresh) != (last.mail, last.run, last.is_fresh):
            del told[id]
    for id in _chosen(due, fresh, told, capacity=runtime.slots.free):
        await _tell(runtime, client, id)
        last_pause = told[id].pause if id in told else 0
        pause = next_wait(last_pause, FIRST_REPEAT_SECONDS, LAST_REPEAT_SECONDS)
        # Repeating a whole backlog would slow Temporal for the sessions under way.
        pause = LAST_REPEAT_SECONDS if id in fresh else pause
        told[id] = _Relayed(due[id], runs[id], id in fresh, time.monotonic() + pause, pause)


def _look(tx: Tx) -> tuple[dict[str, list[int]], dict[str, int], dict[str, None]]:
    """Reads what is due, the number of each one's run, and which are fresh."""
    due = units.due(tx)
    fresh = dict.fromkeys(_fresh(tx) if due else ())
    runs = dict(units.columns(tx, "id, run", due.keys() - fresh.keys()))
    return due, dict.fromkeys(fresh, 1) | runs, fresh


def _chosen(
    due: dict[str, list[int]], fresh: Iterable[str], told: dict[str, _Relayed], capacity: int
) -> list[str]:
    """Chooses all sessions that are under way, and as many new ones as there is capacity for."""
    now = time.monotonic()
    ready = {id for id in due if id not in told or told[id].again_at <= now}
    new = [id for id in fresh if id in ready and not due[id]]
    begun = ready.difference(new)
    return [*(id for id in due if id in begun), *new[: max(0, min(capacity, MAX_NEW_AT_ONCE))]]


async def _tell(runtime: Runtime, client: Client, id: str) -> None:
    row = await runtime.db.read(sessions.find, id)
    if row.held:
        return
    workspace = Workspace.of(row.settings)
    # A child's next run can begin before the workflow of its last has closed.
    name, home = f"{id}#{row.run}" if row.parent else id, workspace.home
    if row.parent and not home and await runtime.db.read(units.is_stopping, id):
        # It needs no files and no room, so it does not wait in line.
        name, home = f"{name}/stop", runtime.job_client.home
    await client.start_workflow(
        SessionWorkflow.run,
        WorkflowInput(id, workspace.queue, home),
        id=f"treadle/{name}",
        task_queue=named_queue(workspace.queue),
        task_timeout=TASK_PATIENCE,
        id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        rpc_timeout=CALL_PATIENCE,
    )


def _fresh(tx: Tx) -> list[str]:
    """Returns the roots that nobody has held since they were submitted, the oldest first."""
    rows = tx.all(
        "SELECT id FROM sessions WHERE status IN ('running', 'queued') AND detached = ? "
        "AND parent IS NULL AND epoch <= ? ORDER BY created",
        sessions.FLEET,
        SUBMITTED_EPOCH,
    )
    return [id for (id,) in rows]
