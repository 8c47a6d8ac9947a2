"""Opens a session's pull request, and has a loop follow it."""

import asyncio
import os

from treadle.daemon.discovery import address_of
from treadle.loops import follow as following
from treadle.pull_requests import Destination
from treadle.pull_requests.publish import Published, Request, own_branch, publish
from treadle.pull_requests.records import read_publication
from treadle.pull_requests.remotes import choose_destination, reaching
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.runtime import Runtime
from treadle.sessions import variables
from treadle.sessions.caller import CallerResources
from treadle.sessions.validation import working_directory
from treadle.store import sessions
from treadle.store.sessions import SessionRow
from treadle.work.merging.request import NOBODY, Audience
from treadle.workspace.git import open_checkout


async def pull_request(
    runtime: Runtime, session: str, request: Request, *, follow: bool, to: Audience = NOBODY
) -> Published:
    row = await runtime.db.read(sessions.find, session)
    environment = await _environment(runtime, row)
    if follow:
        await following.refuse_unless_followable(runtime, row, environment)
    published = await publish(runtime, row.id, environment, request, to)
    if follow and published.status != "merged":
        return await following.begin_following(runtime, row, environment, published)
    return published


async def find_destination(runtime: Runtime, session: str) -> tuple[Destination, list[str]]:
    """Says where the session's pull request is or would be, and what the user would not expect."""
    row = await runtime.db.read(sessions.find, session)
    origin = own_branch(runtime.home, row).origin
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
