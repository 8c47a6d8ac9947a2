"""Opens a session's pull request, and has a loop follow it."""

import asyncio
import os
import time
from typing import Annotated

from msgspec import Meta

from treadle.core.errors import UsageError
from treadle.daemon.discovery import address_of
from treadle.loops.follow import MAX_COST_USD, MAX_ROUNDS, Allowance
from treadle.loops.follow.setup import begin_following, refuse_unless_followable
from treadle.pull_requests import Destination
from treadle.pull_requests.branches import find_own_branch
from treadle.pull_requests.publish import Published, Request, publish
from treadle.pull_requests.records import read_publication
from treadle.pull_requests.remotes import choose_destination, reaching
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.runtime import Runtime
from treadle.sessions import variables
from treadle.sessions.caller import CallerResources
from treadle.sessions.validation import check_argument, refuse_evaluation, working_directory
from treadle.settings.options import Dollars
from treadle.store import sessions
from treadle.store.sessions import SessionRow
from treadle.work.fleet import as_local
from treadle.work.merging.request import NOBODY, Audience
from treadle.workspace.git import open_checkout


async def pull_request(
    runtime: Runtime,
    session: str,
    request: Request,
    *,
    follow: bool,
    to: Audience = NOBODY,
    max_rounds: int | None = None,
    max_cost: float | None = None,
) -> Published:
    check_argument("max_rounds", max_rounds, Annotated[int, Meta(ge=1)] | None)
    check_argument("max_cost", max_cost, Dollars | None)
    if (max_rounds or max_cost) and not follow:
        raise UsageError("--max-rounds and --max-cost go with --follow")
    row = await runtime.db.read(sessions.find, session)
    refuse_evaluation(row, "pushed")
    row = as_local(row, await find_own_branch(runtime, row))
    environment = await _environment(runtime, row)
    if follow:
        await refuse_unless_followable(runtime, row, environment, row.settings.model)
    published = await publish(runtime, row.id, environment, request, to)
    if follow and published.status != "merged":
        allowed = Allowance(time.time(), max_rounds or MAX_ROUNDS, max_cost or MAX_COST_USD)
        return await begin_following(runtime, row, environment, published, allowed)
    return published


async def find_destination(runtime: Runtime, session: str) -> tuple[Destination, list[str]]:
    """Says where the session's pull request is or would be, and what the user would not expect."""
    row = await runtime.db.read(sessions.find, session)
    worktree = await find_own_branch(runtime, row)
    row, origin = as_local(row, worktree), worktree.origin
    assert origin
    if (earlier := await runtime.db.read(read_publication, row.id)) and earlier.pushes:
        return earlier.destination, []
    env = (await _environment(runtime, row)).env
    return await asyncio.to_thread(
        lambda: choose_destination(reaching(open_checkout(origin), env), None)
    )


async def _environment(runtime: Runtime, row: SessionRow) -> RunEnvironment:
    # The daemon may have no credentials of its own, so it uses those of the session's shell.
    address = address_of(runtime.home)
    caller = CallerResources(detached=bool(address and address.pid == os.getpid()))
    directory = working_directory(row.settings.project)
    return await variables.for_new_run(runtime, directory, caller, row)
