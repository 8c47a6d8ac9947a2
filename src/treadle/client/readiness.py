"""Waits until a run that was handed to the daemon is ready to be left.

That is when its worktree is set up, its checks have been tried, and it has a sandbox or leave to do
without. Any trouble with those is shown, and any question is put, while the user is still there.
"""

import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from treadle.client import queries
from treadle.client.takeover import is_left_to_daemon
from treadle.core.events import Event, Noted, Record, Reply
from treadle.goals import has_preflight
from treadle.goals.preflight import PREFLIGHT_REPORT
from treadle.runtime.questions import NO_SANDBOX_ANSWER
from treadle.runtime.runtime import Runtime
from treadle.sandbox import availability
from treadle.worktrees.feature import worktree_of

POLL_SECONDS = 0.25
# For this long a run may wait in a queue, or lack a daemon, as while that is upgraded.
PATIENCE_SECONDS = 3.0


async def wait_until_ready(
    runtime: Runtime,
    id: str,
    show: Callable[[Record], None],
    ask: Callable[[], Awaitable[bool]],
    *,
    resumed: bool,
) -> bool:
    """Returns False if the run ends, parks or stalls first. `ask` says whether all is answered."""
    row = await queries.find(runtime, id)
    own = worktree_of(runtime.home, row)
    environment = runtime.environment(Path(row.settings.project))
    undecided = not row.fleet and bool(
        await availability.undecided(runtime, environment, row.settings)
    )
    if not undecided and (resumed or not (own or has_preflight(row.settings))):
        return True
    has_setup = bool(environment.config.workspace.setup)
    # What a resumed run did before is no news, and does not show that it has been asked.
    old = row.seq if resumed else 0
    seq, deadline = row.run_seq, time.monotonic() + PATIENCE_SECONDS
    while True:
        # The files are looked at before the log, so that the log has all that was said of them.
        copy = own and own.copy
        prepared = not own or bool(copy and (copy.set_up or not has_setup))
        for record in await queries.records(runtime, id, seq):
            seq = record.seq or seq
            if isinstance(record.event, Noted):
                if seq > old:
                    show(record)
                undecided = undecided and not _settles_sandbox(record.event)
            if _shows_readiness(record.event) and not (undecided and seq <= old):
                return True
        now = await queries.status(runtime, id)
        row = now.row
        if prepared and not undecided and not has_preflight(row.settings):
            return True
        if row.seq > seq:
            continue
        if row.finished:
            return False
        # A run asks in one commit and parks in a later one, and only then has the status to tell.
        if now.questions and row.status != "running" and not await ask():
            return False
        if now.questions or _goes_on(runtime, row):
            deadline = time.monotonic() + PATIENCE_SECONDS
        elif time.monotonic() > deadline:
            return False
        await runtime.store_changed.wait(POLL_SECONDS)


def _goes_on(runtime: Runtime, row: queries.SessionRow) -> bool:
    """Says whether the run is at work, or has its answer and will be woken, however late."""
    return row.status == "running" or (row.status == "waiting" and is_left_to_daemon(runtime, row))


def _shows_readiness(event: Event) -> bool:
    is_report = isinstance(event, Noted) and event.topic == PREFLIGHT_REPORT.name
    return is_report or isinstance(event, Reply)


def _settles_sandbox(note: Noted) -> bool:
    given = NO_SANDBOX_ANSWER.decode(note.value) if note.topic == NO_SANDBOX_ANSWER.name else None
    return given.allows if given else note.topic == availability.WARNED.name
