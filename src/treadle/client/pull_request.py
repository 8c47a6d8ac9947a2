"""Opens a session's pull request, and has a loop follow it."""

import os

from treadle.daemon.discovery import address_of
from treadle.loops import follow as following
from treadle.pull_requests.publish import Published, Request, publish
from treadle.runtime.runtime import Runtime
from treadle.sessions import variables
from treadle.sessions.caller import CallerResources
from treadle.sessions.validation import working_directory
from treadle.store import sessions
from treadle.work.request import NOBODY, Audience


async def pull_request(
    runtime: Runtime, session: str, request: Request, *, follow: bool, to: Audience = NOBODY
) -> Published:
    row = await runtime.db.read(sessions.find, session)
    # The daemon may have no credentials of its own, so it uses those of the session's shell.
    address = address_of(runtime.home)
    caller = CallerResources(detached=bool(address and address.pid == os.getpid()))
    directory = working_directory(row.settings.project)
    environment = await variables.for_new_run(runtime, directory, caller, row)
    if follow:
        await following.refuse_unless_followable(runtime, row, environment)
    published = await publish(runtime, row.id, environment, request, to)
    if follow and published.status != "merged":
        return await following.begin_following(runtime, row, environment, published)
    return published
