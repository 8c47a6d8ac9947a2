"""The routes that start, list and steer sessions."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict, cast

from msgspec import Meta

from treadle.cleanup import delete
from treadle.core.content import Usage
from treadle.core.errors import UsageError
from treadle.core.events import Status
from treadle.core.grant import Mode
from treadle.core.mail import Say
from treadle.runtime.result import result_of
from treadle.server.routing import Body, Call, Route
from treadle.sessions import queries, steer
from treadle.settings import options as opt
from treadle.settings.validation import checked
from treadle.store import sessions

MAX_LISTED = 1_000_000

Text = Annotated[str, Meta(min_length=1)]
Flags = Annotated[
    dict[str, Any], Meta(description="Options of `treadle run`, spelt as in a config file.")
]
Environment = Annotated[
    dict[str, str] | None,
    Meta(description="Takes the place of the daemon's environment, and is never stored."),
]


class NewRun(Body, frozen=True):
    prompt: Text
    cwd: Annotated[str, Meta(pattern="^[/~]", description="An absolute path.")]
    id: str | None = None
    model: str | None = None
    base_url: str | None = None
    mode: Mode | None = None
    options: Flags = {}
    env: Environment = None


class Resumption(Body, frozen=True):
    limits: Flags = {}
    env: Environment = None


class Shell(Body, frozen=True):
    env: Environment = None


class NewMessage(Body, frozen=True):
    text: Text
    key: Annotated[str, Meta(max_length=steer.MAX_KEY_LENGTH)] | None = None
    after: bool = False


class NewAnswer(Body, frozen=True):
    answer: Text
    question: str | None = None


class Empty(Body, frozen=True):
    pass


class Identified(TypedDict):
    id: str


class Started(Identified):
    # The run's default cost limit, if it has one.
    notice: NotRequired[str]


class Stored(TypedDict):
    key: str


class Answered(TypedDict):
    question: str


class Session(TypedDict):
    id: str
    status: Status
    title: str
    cwd: str
    worktree: str | None
    model: str
    mode: Mode
    detached: bool
    obstacle: str | None
    created: str
    updated: str


class Question(TypedDict):
    id: str
    kind: str
    text: str
    options: list[str]
    diff: str


class Result(TypedDict):
    type: Literal["result"]
    session: str
    status: Status
    text: str
    usage: Usage
    questions: list[Question]
    value: Any


async def start_run(call: Call, body: NewRun) -> Started:
    """Starts a run. The session `id` is created or, if it has finished, continued."""
    named = {"model": body.model, "base_url": body.base_url, "mode": body.mode}
    options = opt.merged(opt.given(body.options, "options"), opt.given(named, "the body"))
    waker = call.backend.waker
    id = await waker.start(body.prompt, body.id, body.cwd, options, body.env)
    return await started(call, id)


async def started(call: Call, id: str) -> Started:
    notice = await steer.unattended_notice(call.runtime, id)
    return {"id": id, "notice": notice} if notice else {"id": id}


async def list_sessions(
    call: Call, limit: Annotated[int, Meta(ge=1, le=MAX_LISTED)] = MAX_LISTED
) -> list[Session]:
    """The root sessions, the most recently active first."""
    rows = await call.runtime.db.read(sessions.roots, None, limit)
    return [cast(Session, queries.describe_session(row)) for row in rows]


async def get_session(call: Call, id: str) -> Session:
    """One session. Here and below, a name or a unique beginning of the id will do."""
    return cast(Session, queries.describe_session(await call.runtime.db.read(sessions.find, id)))


async def get_result(call: Call, id: str) -> Result:
    """How the latest run stands: its answer, its usage and its open questions."""
    return cast(Result, (await call.runtime.db.read(result_of, id)).to_dict())


async def send_message(call: Call, id: str, body: NewMessage) -> Stored:
    """Stores a message. Those with one `key` land once. With `after`, it waits for the work."""
    row = await call.runtime.db.read(sessions.find, id)
    receipt = await steer.send(call.runtime, row.id, Say(body.text, after=body.after), body.key)
    if not receipt:
        raise UsageError(f"not sent: {receipt.reason}")
    return {"key": receipt.key}


async def answer_question(call: Call, id: str, body: NewAnswer) -> Answered:
    """Settles a question of the session or of a child. With several open, name one."""
    asked = await steer.answer(call.runtime, id, body.answer, body.question)
    return {"question": asked.question.id}


async def stop_run(call: Call, id: str, body: Empty) -> Session:
    """Ends the current run with its children and jobs, and replies when they have ended."""
    await steer.stop(call.runtime, id)
    return await get_session(call, id)


async def resume_run(call: Call, id: str, body: Resumption) -> Session:
    """As `treadle resume`, with higher `limits` if given. The session becomes the daemon's."""
    limits = checked(body.limits, opt.LimitOptions, "limits")
    await call.backend.waker.resume(id, limits, body.env)
    return await get_session(call, id)


async def delete_session(call: Call, id: str, yes: bool = False) -> delete.Deleted:
    """As `treadle delete`. Without `yes`, it refuses to drop unmerged work."""
    planned = await delete.plan(call.runtime, id)
    if planned.unmerged and not yes:
        raise UsageError(planned.loss, "Nothing was deleted. ?yes=true drops that work.")
    return await delete.delete(call.runtime, planned)


async def offer_environment(call: Call, body: Shell) -> Empty:
    """Lends the daemon a shell's secrets, for the runs and loops that began with them."""
    await call.backend.waker.offer(body.env)
    return Empty()


ROUTES = [
    Route("POST", "/api/environment", offer_environment),
    Route("POST", "/api/sessions", start_run, status=201),
    Route("GET", "/api/sessions", list_sessions),
    Route("GET", "/api/sessions/{id}", get_session),
    Route("DELETE", "/api/sessions/{id}", delete_session),
    Route("GET", "/api/sessions/{id}/result", get_result),
    Route("POST", "/api/sessions/{id}/messages", send_message),
    Route("POST", "/api/sessions/{id}/answer", answer_question),
    Route("POST", "/api/sessions/{id}/stop", stop_run),
    Route("POST", "/api/sessions/{id}/resume", resume_run),
]
