"""Keeps a worker's home and its remotes tidy. No session waits for any of it."""

import asyncio
import logging
import time
from collections import defaultdict

from treadle.cleanup import gc
from treadle.cleanup.feature import is_due, mark_cleaned
from treadle.cleanup.fleet.clones import Clone, find_clones, sweep_clones
from treadle.cleanup.fleet.refs import sweep_refs
from treadle.cleanup.fleet.rules import DAY, SweepOptions
from treadle.cleanup.fleet.sweep import by_remote, sweep
from treadle.clones import Workspace, has_own_workspace
from treadle.runtime.concurrency import Slots
from treadle.runtime.runtime import Runtime
from treadle.store import sessions
from treadle.store.database import Tx

AUTOMATIC = SweepOptions(gc.DEFAULT_DAYS * DAY, automatic=True)
# How often it looks for sessions that have ended, and how often at everything.
POLL_SECONDS = 2.0
SWEEP_SECONDS = 600.0
# A look reads whole trees, so a worker with sessions at work puts it off for up to this long.
BUSY_SECONDS = 30.0

logger = logging.getLogger(__name__)


async def keep_tidying(runtime: Runtime) -> None:
    """Frees what each session leaves as it ends, and sweeps now and then, until it is cancelled."""
    seen: dict[str, set[object]] = {}
    sweep_at = time.monotonic()
    while True:
        await _rest(runtime.slots)
        try:
            clones = await asyncio.to_thread(find_clones, runtime.home)
            last, seen = seen, await runtime.db.read(_at_rest, clones) if clones else {}
            if changed := [root for root in seen if seen[root] != last.get(root)]:
                await _tidy(runtime, changed)
            if time.monotonic() >= sweep_at:
                sweep_at = time.monotonic() + SWEEP_SECONDS
                await sweep(runtime, AUTOMATIC, "used")
                if is_due(runtime.home):
                    mark_cleaned(runtime.home)
                    await gc.collect(runtime, AUTOMATIC.older_than, automatic=True)
        except Exception as error:
            reason = runtime.environment(None).clean_text(repr(error))
            logger.warning("cannot tidy", extra={"reason": reason})


async def _rest(slots: Slots) -> None:
    latest = time.monotonic() + BUSY_SECONDS
    await asyncio.sleep(POLL_SECONDS)
    while slots.free < slots.capacity and time.monotonic() < latest:
        await asyncio.sleep(POLL_SECONDS)


def _at_rest(tx: Tx, clones: list[Clone]) -> dict[str, set[object]]:
    """Returns, for each tree with a clone here, something that changes when a verdict may."""
    found = defaultdict[str, set[object]](set)
    for clone in clones:
        found[clone.root].add(clone.own.folder)
    for root, marks in found.items():
        query = "SELECT id, seq, epoch FROM sessions WHERE root = ? AND holder IS NULL"
        marks.update(map(tuple, tx.all(query, root)))
    return found


async def _tidy(runtime: Runtime, roots: list[str]) -> None:
    """Frees those trees' clones and, of each whose root has ended in this home, the refs."""
    await sweep_clones(runtime, AUTOMATIC, roots)
    rows = await runtime.db.read(lambda tx: [sessions.get(tx, id) for id in roots])
    ended = (row for row in rows if row and row.finished and has_own_workspace(row))
    here = [row for row in ended if Workspace.of(row.settings).home == runtime.job_client.home]
    for remote, ids in by_remote(here).items():
        await sweep_refs(runtime, remote, ids, AUTOMATIC)
