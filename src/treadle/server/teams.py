"""The routes of a task's steps and of its room."""

from contextlib import suppress
from typing import Annotated

from msgspec import Meta

from treadle.client import queries
from treadle.core.errors import SessionBusy
from treadle.server.routing import Body, HttpCall, Route
from treadle.server.sessions import Text
from treadle.sessions.steer import MAX_KEY_LENGTH
from treadle.teams import operations
from treadle.teams.steps import StepDetails
from treadle.teams.tables import Post


class StepDecision(Body, frozen=True):
    feedback: str = ""
    expect: Annotated[str | None, Meta(description="The step's `version`. Another gives 409.")] = (
        None
    )


class NewPost(Body, frozen=True):
    text: Text
    to: str | None = None
    key: Annotated[str, Meta(max_length=MAX_KEY_LENGTH)] | None = None


async def get_step(call: HttpCall, id: str, step: str) -> StepDetails:
    """One step of a task, with the verdicts of each attempt."""
    return await call.session(id).step(step)


async def retry_step(call: HttpCall, id: str, step: str, body: StepDecision) -> StepDetails:
    """Has a stuck, failed or skipped step tried again. A task that has ended goes on."""
    await call.session(id).retry_step(step, body.feedback, expect=body.expect)
    await _go_on(call, id)
    return await get_step(call, id, step)


async def skip_step(call: HttpCall, id: str, step: str, body: StepDecision) -> StepDetails:
    """Leaves out a step that is stuck, has failed or has not begun. An ended task goes on."""
    await call.session(id).skip_step(step, body.feedback, expect=body.expect)
    await _go_on(call, id)
    return await get_step(call, id, step)


async def _go_on(call: HttpCall, id: str) -> None:
    """Has the daemon take an ended task on. One that is its own already wakes by itself."""
    row = await queries.find(call.runtime, id)
    if row.finished and not row.detached:
        with suppress(SessionBusy):
            await call.backend.supervisor.resume(row.id, {}, None)


async def get_room(call: HttpCall, id: str) -> list[Post]:
    """What has been posted to a task's room, oldest first."""
    return await operations.list_posts(call.runtime, id)


async def post_to_room(call: HttpCall, id: str, body: NewPost) -> Post:
    """Posts as the user, to everyone or `to` one seat. Posts with one `key` land once."""
    made = await call.session(id).post(body.text, to=body.to, key=body.key)
    if made.recipient:
        await _go_on(call, id)
    return made


ROUTES = [
    Route("GET", "/api/teams/{id}/steps/{step}", get_step),
    Route("POST", "/api/teams/{id}/steps/{step}/retry", retry_step),
    Route("POST", "/api/teams/{id}/steps/{step}/skip", skip_step),
    Route("GET", "/api/teams/{id}/room", get_room),
    Route("POST", "/api/teams/{id}/room", post_to_room, status=201),
]
