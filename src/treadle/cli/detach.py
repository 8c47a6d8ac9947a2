"""What `--detach` does once the daemon has the run: it stays until the run is ready to be left.

That is when its worktree is set up, its checks have been tried, and it has a sandbox or leave to do
without. Any trouble with those is shown, and any question is put, while the user is still there.
"""

import asyncio
import sys
import time
from pathlib import Path

from treadle.cli.common import print_json
from treadle.cli.foreground import EXIT_CODES, report_handed_over
from treadle.cli.progress import Progress
from treadle.cli.questions import ask_all, at_terminal
from treadle.client import queries
from treadle.client.queries import SessionRow
from treadle.client.session import Session
from treadle.core.events import Noted, Record, Reply
from treadle.core.text import plain
from treadle.goals import has_preflight
from treadle.goals.preflight import PREFLIGHT_REPORT
from treadle.runtime.questions import NO_SANDBOX_ANSWER
from treadle.runtime.runtime import Runtime
from treadle.sandbox import availability
from treadle.worktrees.feature import worktree_of

LOOK_SECONDS = 0.25
# For this long a run may be without a runner, as between an answer and the daemon's waking it.
PATIENCE_SECONDS = 3.0


async def see_off(runtime: Runtime, id: str, as_json: bool, *, resumed: bool = False) -> int:
    """Returns the exit code, which is 0 unless the run has failed or asked before it was ready."""
    progress = Progress(sys.stderr, id)
    try:
        ready = await _wait(runtime, id, progress, at_terminal() and not as_json, resumed)
    except asyncio.CancelledError:
        progress.line(f"the run goes on in the daemon. To end it: treadle stop {id}")
        raise
    result = await Session(runtime, id).result()
    if ready or result.status in ("completed", "queued", "running", "interrupted"):
        return await report_handed_over(runtime, id, "daemon", as_json)
    if as_json:
        print_json(result.to_dict())
    else:
        print(plain(id), flush=True)
        progress.closing(result)
    return EXIT_CODES[result.status]


async def _wait(
    runtime: Runtime, id: str, progress: Progress, may_ask: bool, resumed: bool
) -> bool:
    row = await queries.find(runtime, id)
    own = worktree_of(runtime.home, row)
    place = runtime.place(Path(row.settings.project))
    undecided = not row.fleet and bool(await availability.undecided(runtime, place, row.settings))
    if not undecided and (resumed or not (own or has_preflight(row.settings))):
        return True
    has_setup = bool(place.config.workspace.setup)
    # What a resumed run did before is no news, and does not show that it has been asked.
    old = row.seq if resumed else 0
    seq, driven = row.run_seq, time.monotonic()
    while True:
        # The files are looked at before the log, so that the log has all that was said of them.
        copy = own and own.copy
        prepared = not own or bool(copy and (copy.set_up or not has_setup))
        for record in await queries.records(runtime, id, seq):
            seq = record.seq or seq
            if isinstance(record.event, Noted):
                if seq > old:
                    progress.draw(record)
                undecided = undecided and not _lets_it_go_on(record.event)
            if _shows_readiness(record) and not (undecided and seq <= old):
                return True
        row = await queries.find(runtime, id)
        if prepared and not undecided and not has_preflight(row.settings):
            return True
        if row.seq > seq:
            continue
        if await queries.open_questions(runtime, id):
            if not (may_ask and await ask_all(runtime, id, progress)):
                return False
            driven = time.monotonic()
        if _is_driven(row):
            driven = time.monotonic()
        elif row.finished or time.monotonic() > driven + PATIENCE_SECONDS:
            return False
        await runtime.store_changed.wait(LOOK_SECONDS)


def _shows_readiness(record: Record) -> bool:
    event = record.event
    return isinstance(event, Reply) or (
        isinstance(event, Noted) and event.topic == PREFLIGHT_REPORT.name
    )


def _lets_it_go_on(note: Noted) -> bool:
    given = NO_SANDBOX_ANSWER.decode(note.value) if note.topic == NO_SANDBOX_ANSWER.name else None
    return given.allows if given else note.topic == availability.WARNED.name


def _is_driven(row: SessionRow) -> bool:
    return row.held and row.status == "running"
